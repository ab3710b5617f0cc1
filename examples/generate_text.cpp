// Text from a published checkpoint:  generate_text google-t5/t5-small "translate English to German: Good
// morning."
#include <iostream>

#include <switchyard/io/generate_options.hpp>
#include <switchyard/io/hub.hpp>
#include <switchyard/io/model_folder.hpp>
#include <switchyard/io/tokenizer.hpp>
#include <switchyard/models/generate.hpp>

namespace sy = switchyard;

int main(int argc, char** argv) try {
  sy::require(argc == 3, "usage", "generate_text MODEL PROMPT");
  const auto folder = sy::find_model(argv[1]);
  const auto model = sy::load_model(folder);
  const auto tokenizer = sy::Tokenizer::from_folder(folder);
  const auto options = sy::read_generate_options(folder);
  std::cout << tokenizer.decode(sy::generate(model, tokenizer.encode(argv[2]), options)) << '\n';
} catch (const sy::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
