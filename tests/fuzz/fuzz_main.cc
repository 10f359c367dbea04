// libFuzzer's entry points. The program takes a target's name and a corpus folder, and then
// libFuzzer's own flags.

#include "base/error.h"
#include "base/files.h"
#include "runtime/parallel.h"
#include "tests/fuzz/targets.h"

namespace {

shakedown::FuzzTarget& Chosen() {
  static shakedown::FuzzTarget target = nullptr;
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  namespace fs = shakedown::fs;
  shakedown::Require(*count > 2, "usage: shakedown_fuzz TARGET CORPUS_OR_INPUT [FLAG]...");
  const std::string name = (*words)[1];
  Chosen() = shakedown::FuzzTargets().at(name);
  shakedown::SetThreadCount(1);
  if (const fs::path corpus = (*words)[2]; !fs::exists(corpus)) {
    fs::create_directories(corpus);
    for (const std::string& seed : shakedown::SeedsOf(name))
      shakedown::WriteFileAtomically(corpus / shakedown::RandomToken(), seed);
  }
  (*words)[1] = (*words)[0];
  ++*words;
  --*count;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shakedown::Feed(Chosen(), {reinterpret_cast<const char*>(data), size});
  return 0;
}
