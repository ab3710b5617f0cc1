#include "read_text.hpp"
#include "training/data/replaced.hpp"

namespace switchyard::test::pairs {

TEST_CASE("a header with unknown names does not become a pair") {
  const std::string header =
      GENERATE("target,english", "gloss,input", "Question:,Answer:", "en,de", "English sentence,Yours", "0,1",
               "Frage,Antwort", "lhs_a,rhs_b", "问题,答案", "My pairs,\nen,de", "#Frage,Antwort:");
  INFO(header);
  const std::string text = header + "\nwhat is it?,red\nwhere is it?,here\n";
  CHECK_THROWS_WITH(read("p.csv", text), names("looks like a header"));
  CHECK_THROWS_WITH(read("p.csv", replaced(text, ',', ";")), names("looks like a header"));
  CHECK_THROWS_WITH(read("p.tsv", replaced(text, ',', "\t")), names("looks like a header"));
}

TEST_CASE("known words make a header, whatever is around them") {
  const std::string header =
      GENERATE("Target [de],Source [en]", "Answer*,Question*", "'target','input'", "target:de,source:en",
               "<target>,<input>", "Expected answer?,Question text?",
               "target (the German sentence),source (the English sentence)", "Question?,Answer (expected)",
               "targetText,inputText", "**Answers**,Fragen", "“target”,“input”",
               "The answer that we expect.,The question as it was asked.");
  INFO(header);
  const std::string rows = GENERATE("\nred,what is it?\nhere,where is it?\n", "\nchat,cat\nchien,dog\n");
  CHECK_THROWS_WITH(read("p.csv", header + rows), names("looks like a header") && names("If it is a pair"));
}

TEST_CASE("a first row like the others is a pair") {
  const std::string text = GENERATE(
      "cat,chat\ndog,chien\nbird,oiseau\n", "0,1\n1,2\n2,3\n", "Go.,Va !\nI see.,Je vois.\nI won!,Gagné !\n",
      "good,yes\nbad,no\nfine,yes\n", "Who?,Qui ?\nI see it now.,Je le vois.\nWe won it!,On a gagné !\n",
      "Read the text.,Lis le texte.\nGo.,Va !\nRun!,Cours !\n",
      "question: who,Ann\nquestion: where to,to the old yard\nquestion: when,late in the day\n");
  CHECK(read("p.csv", text).pairs.size() == 3);
}

}  // namespace switchyard::test::pairs
