#include "tuner/import/hugging_face/peft.h"

#include <algorithm>
#include <set>

#include "base/json.h"

namespace shakedown {

PendingTensors AsPeftTensors(const std::vector<Adapter>& adapters, const PendingTensors& parameters,
                             const PendingTensors& heads) {
  const std::string prefix = "base_model.model.";
  PendingTensors tensors;
  for (const auto& [name, tensor] : heads) tensors[prefix + name] = tensor;
  for (const auto& [place, a, b] : adapters) {
    tensors[prefix + place.module + ".lora_A.weight"] = parameters.at(a);
    const PendingTensor& own = parameters.at(b);
    PendingTensor& whole = tensors[prefix + place.module + ".lora_B.weight"];
    if (!whole.make) {
      whole.shape = {std::max(place.all_outputs, own.shape[0]), own.shape[1]};
      whole.make = [shape = whole.shape] { return HostTensor({DType::kFloat32, shape}); };
    }
    whole.make = [so_far = whole.make, own, first = place.first_output * own.shape[1]] {
      HostTensor tensor = so_far();
      const HostTensor rows = own.make();
      std::ranges::copy(rows.As<float>(), tensor.As<float>().begin() + first);
      return tensor;
    };
  }
  return tensors;
}

std::string PeftConfig(const LoraSettings& lora, const std::vector<Adapter>& adapters,
                       const Strings& head_modules, const std::string& base_model,
                       const std::string& task) {
  std::set<std::string> modules;
  for (const Adapter& adapter : adapters) modules.insert(adapter.place.module);
  // GPT-2's Conv1D layers are [inputs, outputs].
  const bool is_conv1d = !task.empty() && modules.begin()->starts_with("transformer.h.");
  return JsonText(Json{{"peft_type", "LORA"},
                       {"task_type", task.empty() ? Json() : Json(task)},
                       {"base_model_name_or_path", task.empty() ? Json() : Json(base_model)},
                       {"r", lora.rank},
                       {"lora_alpha", lora.Alpha()},
                       {"lora_dropout", lora.dropout},
                       {"bias", "none"},
                       {"fan_in_fan_out", is_conv1d},
                       {"target_modules", modules},
                       {"modules_to_save", head_modules.empty() ? Json() : Json(head_modules)}});
}

}  // namespace shakedown
