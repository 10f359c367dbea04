// Prints docs/ops.md from the registry. A test fails when that file differs.
#include <algorithm>
#include <iostream>

#include "base/strings.h"
#include "ops/registries.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/import_rules.h"
#include "tuner/import/paddle/pir_signatures.h"
#include "tuner/import/torch/import_archive.h"

namespace shakedown {
namespace {

constexpr const char* kIntroduction = R"(# Supported ops

This page is generated from the registry, by `build/bin/write_ops_page > docs/ops.md`.

A program may use these ops, `feed`, `fetch`, Paddle's reader ops, and the [ops that import rewrites](#from-paddle).
Those that only set up groups or order streams are dropped, since the trial does both itself. Any other is refused
by name, and `shakedown inspect` lists them all.

Each op runs on the CPU and on CUDA. One with a gradient can be trained through, and its `_grad` op in a saved program
is read too. A tensor that stands in for an attribute must follow from shapes and constants, except where
[a size depends on the data](paddle.md#sizes-that-depend-on-the-data). An input or a form that we lack is refused by name too.

| Op | Also named | Gradient | Only with |
|---|---|---|---|
)";

std::string AsCode(Strings words) {
  for (std::string& word : words) word = fmt::format("`{}`", word);
  return Join(words);
}

void PrintPage(const OpRegistry& ops) {
  std::cout << kIntroduction;
  for (const auto& [name, def] : ops.all()) {
    if (name.ends_with("_grad")) continue;
    Strings fixed;
    for (const auto& [attribute, value] : def.fixed) {
      fixed.push_back(fmt::format("{}={}", attribute, ToString(value)));
    }
    std::cout << fmt::format("| `{}` | {} | {} | {} |\n", name, AsCode(def.older_names),
                             def.gradient ? "yes" : "", AsCode(fixed));
  }
  Strings rewritten = RewrittenOps();
  std::ranges::copy(LoweredOps(), std::back_inserter(rewritten));
  std::erase_if(rewritten, [&](const std::string& name) { return ops.Find(name) != nullptr; });
  std::ranges::sort(rewritten);
  std::cout << fmt::format(
      "\n## From Paddle\n\nThese are [written as the ops "
      "above](architecture.md#importing-paddles-programs) on import, "
      "with their gradients: {}.\n\nA PIR program may use these ops, their gradient ops, and their "
      "forms that work in place: {}.\n",
      AsCode(rewritten), AsCode(TranslatedPirOps()));
  std::cout << fmt::format(
      "\n## From PyTorch\n\nA [`.pt2` archive](pytorch.md) may use these ATen ops, and their forms "
      "that work in "
      "place:\n\n{}.\n",
      AsCode(SupportedAtenOps()));
}

}  // namespace
}  // namespace shakedown

int main() { shakedown::PrintPage(shakedown::AllOps()); }
