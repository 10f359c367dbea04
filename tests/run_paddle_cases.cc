// Runs the cases that the comparisons with Paddle in tools/reference write, all in one process.
#include <iostream>

#include "base/strings.h"
#include "dataloader/npy.h"
#include "tests/support/paddle_case.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

// Every op type that a program may name, a line each.
void ListOpTypes() {
  for (const auto& [name, def] : Ops().all()) {
    Strings names = def.older_names;
    names.push_back(name);
    for (const std::string& each : names) {
      std::cout << each << "\n";
      if (def.gradient) std::cout << each << "_grad\n";
    }
  }
}

void RunCase(const fs::path& folder) {
  const Tensors outputs = RunPaddleCase(folder);
  for (size_t i = 0; i < outputs.size(); ++i) {
    WriteFileAtomically(folder / fmt::format("result{}.npy", i), SerializeNpy(outputs[i]));
  }
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  using namespace shakedown;
  if (argc != 2) {
    std::cerr << "usage: run_paddle_cases FOLDER | --list | --lowered\n";
    return 2;
  }
  if (std::string_view(argv[1]) == "--list") {
    ListOpTypes();
    return 0;
  }
  if (std::string_view(argv[1]) == "--lowered") {
    std::cout << Join(LoweredOps(), "\n") << "\n";
    return 0;
  }
  for (const fs::path& folder : fs::directory_iterator(argv[1])) {
    try {
      RunCase(folder);
    } catch (const Error& error) {
      WriteFileAtomically(folder / "error",
                          fmt::format("{}: {}", Name(error.type()), error.what()));
    }
  }
}
