// Marks what the optional target switchyard::compiled holds. A source file that is linked to it compiles
// neither these functions nor what they call. Without it, the marks do nothing.
//
// Mark any kernel that unmarked code calls too. Otherwise a Debug build compiles its own slow copy, which the
// linker then also gives to the library.
#pragma once

#if defined(SWITCHYARD_BUILDS_COMPILED)
#define SWITCHYARD_COMPILED(...) template decltype(__VA_ARGS__) __VA_ARGS__
#elif defined(SWITCHYARD_USES_COMPILED)
#define SWITCHYARD_COMPILED(...) extern template decltype(__VA_ARGS__) __VA_ARGS__
#else
#define SWITCHYARD_COMPILED(...) static_assert(true)
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the name of a template cannot stand in parentheses
/// For float and bfloat16 tokens. double is for checking gradients, and stays in the headers.
#define SWITCHYARD_COMPILED_FOR_TOKENS(function) \
  SWITCHYARD_COMPILED(function<float>);          \
  SWITCHYARD_COMPILED(function<bfloat16>)
// NOLINTEND(bugprone-macro-parentheses)
