#include "tuner/import/load_context.h"

#include "tuner/import/ir_programs.h"
#include "tuner/import/paddle/paddle_context.h"
#include "tuner/import/paddle/paddle_programs.h"
#include "tuner/import/paddle/pickle.h"

namespace shakedown {

TrialContext ParseContext(std::string_view bytes) {
  TrialContext context =
      LooksLikePickle(bytes) ? ParsePaddleContext(bytes) : ParseOurContext(bytes);
  CheckGroups(context.groups, context.world_size);
  Require(context.rank >= 0 && context.rank < context.world_size, "there is no rank {} among {}",
          context.rank, context.world_size);
  return context;
}

TrialContext LoadContext(const fs::path& path) {
  const Mapping file = Mapping::OfFile(path);
  return Within(path.string(), [&] { return ParseContext(file.text()); });
}

std::unique_ptr<SavedPrograms> OpenPrograms(const TrialContext& context) {
  return context.program_format == ProgramFormat::kIr ? OpenIrPrograms(context)
                                                      : OpenPaddlePrograms(context);
}

}  // namespace shakedown
