#include "tuner/pack/ir_dump.h"

#include <cctype>
#include "graph/text_form.h"
#include "tuner/format/manifest.h"

namespace shakedown {

PassObserver DumpIrInto(const fs::path& folder) {
  return
      [folder, count = std::make_shared<int>(0)](const std::string& pass, const Program& program) {
        fs::create_directories(folder);
        Manifest manifest(folder);
        if (*count == 0) {
          Strings earlier(manifest.names().begin(), manifest.names().end());
          // The folder may hold a trial too, none of whose names is like these.
          std::erase_if(earlier, [](const std::string& name) {
            return std::isdigit(static_cast<unsigned char>(name.front())) == 0 ||
                   !name.ends_with(".txt");
          });
          manifest.RemoveAll(earlier);
        }
        manifest.Write(fmt::format("{:02}_{}.txt", (*count)++, pass), ToText(program));
      };
}

}  // namespace shakedown
