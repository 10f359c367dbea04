// Runs the programs that tools/reference/compare_ops.py writes, all in one process.
#include <iostream>

#include "base/strings.h"
#include "dataloader/npy.h"
#include "tests/support/runner.h"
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

// A case has `program`, `outputs` with a name on each line, and a .npy file for each feed.
void RunCase(const fs::path& folder) {
  const Program program = Import(ParseProgramDesc(ReadFile(folder / "program")), Ops(),
                                 {.outputs = Split(ReadFile(folder / "outputs"), '\n')});
  Tensors feeds;
  for (const ValueId feed : program.feeds) {
    HostTensor& tensor = feeds.emplace_back(program.type(feed));
    NpyFile(folder / (program.name(feed) + ".npy"))
        .Read(0, tensor.type.elements(), tensor.type.dtype, tensor.bytes.data());
  }
  const Tensors outputs = Runner(program).Step(feeds);
  for (size_t i = 0; i < outputs.size(); ++i) {
    WriteFileAtomically(folder / fmt::format("result{}.npy", i), SerializeNpy(outputs[i]));
  }
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  using namespace shakedown;
  if (argc != 2) {
    std::cerr << "usage: run_paddle_cases FOLDER | --list\n";
    return 2;
  }
  if (std::string_view(argv[1]) == "--list") {
    ListOpTypes();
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
