#include "tests/support/paddle_case.h"

#include <algorithm>

#include "base/strings.h"
#include "dataloader/npy.h"
#include "ops/fusion/fusion.h"
#include "ops/shape/markers.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {

Tensors RunPaddleCase(const fs::path& folder, Runner::Options options, bool fuses) {
  const ProgramDesc desc = ParseProgramDesc(ReadFile(folder / "program"));
  ImportOptions request{.outputs = Split(ReadFile(folder / "outputs"), '\n')};
  for (const VarDesc& feed : FindFeeds(desc, Ops())) {
    if (const fs::path file = folder / (feed.name + ".npy"); fs::exists(file))
      request.feed_shapes[feed.name] = NpyFile(file).shape();
  }
  Program program = Import(desc, Ops(), request);
  const size_t count = request.outputs.size();
  program.outputs.erase(program.outputs.begin(),
                        program.outputs.end() - std::ssize(request.outputs));
  // The true lengths are read as outputs too.
  for (const Op& op : program.ops) {
    if (op.Is(Trait::kBoundedShape) && std::ranges::count(program.outputs, op.outputs[0][0]) > 0)
      program.outputs.insert(program.outputs.end(), op.inputs[1].begin(), op.inputs[1].end());
  }
  if (fuses) {
    UseChannelsLast(program, Ops(), {});
    FuseMatmuls(program, Ops(), {});
    FuseLoops(program, {});
  }
  const auto load = [&](ValueId value) {
    HostTensor tensor(program.type(value));
    NpyFile(folder / (program.name(value) + ".npy"))
        .Read(0, tensor.type.elements(), tensor.type.dtype, tensor.bytes.data());
    return tensor;
  };
  Runner runner(program, std::move(options));
  for (const State& state : program.state) {
    if (state.in != kNoValue) runner.SetState(state.name, load(state.in));
  }
  Tensors feeds;
  std::ranges::transform(program.feeds, std::back_inserter(feeds), load);
  Tensors outputs;
  for (int steps = fs::exists(folder / "steps") ? std::stoi(ReadFile(folder / "steps")) : 1;
       steps > 0; --steps)
    outputs = runner.Step(feeds);

  const auto read = [&](ValueId value) {
    return outputs.at(std::ranges::find(program.outputs, value) - program.outputs.begin());
  };
  Tensors results(outputs.begin(), outputs.begin() + static_cast<int64_t>(count));
  for (const Op& op : program.ops) {
    for (size_t i = 0; op.Is(Trait::kBoundedShape) && i < count; ++i) {
      if (program.outputs[i] == op.outputs[0][0])
        results[i] = WithoutPadding({program, op}, results[i], read);
    }
  }
  return results;
}

}  // namespace shakedown
