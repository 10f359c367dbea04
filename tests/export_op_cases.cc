// Writes the op table's rows as Paddle programs with their inputs, for tools/record_references.
#include <iostream>

#include "dataloader/npy.h"
#include "tests/support/recorded_outputs.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"

int main(int argc, char** argv) {
  using namespace shakedown;
  if (argc != 2) {
    std::cerr << "usage: export_op_cases FOLDER\n";
    return 2;
  }
  int index = 0;
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused || !row.values_suite.empty()) continue;
    const fs::path folder = fs::path(argv[1]) / fmt::format("{:04}", index++);
    fs::create_directories(folder);
    const Program program = row.Build(Ops());
    WriteFileAtomically(folder / "row", row.text);
    WriteFileAtomically(folder / "program", Serialize(Export(program)));

    std::string outputs;
    for (const ValueId output : RecordedOutputs(program)) outputs += program.name(output) + "\n";
    WriteFileAtomically(folder / "outputs", outputs);
    const Tensors inputs = row.Inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      WriteFileAtomically(folder / (program.name(program.feeds[i]) + ".npy"),
                          SerializeNpy(inputs[i]));
    }
  }
}
