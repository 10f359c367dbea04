#include "tuner/cost/hardware.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "base/suggestion.h"

namespace shakedown {
namespace {

constexpr int kHardwareVersion = 1;

template <typename Machine, typename Key>
void Keys(Machine& hardware, const Key& key) {
  key("name", hardware.name);
  key("device", hardware.device);
  key("memory_bytes", hardware.memory_bytes);
  key("fp32_flops", hardware.fp32_flops);
  key("narrow_flops", hardware.half_precision_flops);
  key("attention_share", hardware.attention_share);
  key("memory_bytes_per_second", hardware.memory_bytes_per_second);
  key("bytes_per_second_of_op", hardware.bytes_per_second_of_op);
  key("seconds_per_op", hardware.seconds_per_op);
  key("host_bytes_per_second", hardware.host_bytes_per_second);
  key("devices_per_node", hardware.devices_per_node);
  key("node_latency", hardware.within_node.latency);
  key("node_bytes_per_second", hardware.within_node.bytes_per_second);
  key("network_latency", hardware.between_nodes.latency);
  key("network_bytes_per_second", hardware.between_nodes.bytes_per_second);
  key("peak_flops", hardware.peak_flops);
  key("matmul_idle_outputs", hardware.matmul_idle_outputs);
  key("matmul_extra_depth", hardware.matmul_extra_depth);
  key("attention_idle_rows", hardware.attention_idle_rows);
  key("attention_extra_keys", hardware.attention_extra_keys);
  key("attention_extra_width", hardware.attention_extra_width);
  key("attention_backward_share", hardware.attention_backward_share);
  key("collective_seconds", hardware.collective_seconds);
  key("collective_ramp_bytes", hardware.collective_ramp_bytes);
  key("node_idle_members", hardware.node_idle_members);
  key("node_all_reduce_gain", hardware.node_all_reduce_gain);
  key("network_congestion", hardware.network_congestion);
  key("overlap_cost", hardware.overlap_cost);
  key("host_seconds_per_launch", hardware.host_seconds_per_launch);
  key("host_seconds_per_collective", hardware.host_seconds_per_collective);
  key("fuses", hardware.fuses);
  key("unmeasured", hardware.unmeasured);
  key("overlaps", hardware.overlaps);
  key("threads", hardware.threads);
  key("ranks_per_core", hardware.ranks_per_core);
}

bool MustBePositive(const std::string& key) {
  return key.ends_with("bytes_per_second") || key.ends_with("_share") || key.ends_with("_gain") ||
         (key.ends_with("_flops") && key != "peak_flops") || key == "memory_bytes" ||
         key == "devices_per_node" || key == "threads" || key == "ranks_per_core";
}

}  // namespace

int64_t UsableGpuBytes(int64_t free_bytes) {
  constexpr int64_t kLibraryBytes = int64_t{1} << 30;
  return std::max<int64_t>(free_bytes - kLibraryBytes, 0) / 100 * 97;
}

Hardware Hardware::Load(const std::string& name_or_file) {
  if (const std::optional<Hardware> known = BuiltInGpu(name_or_file)) return *known;
  if (!fs::exists(name_or_file)) {
    // "h100" is nearer in spelling to another board than to its own.
    Strings near = BuiltInGpuNames();
    const auto completes = [&](const std::string& preset) {
      return preset.starts_with(name_or_file);
    };
    if (std::ranges::any_of(near, completes)) std::erase_if(near, std::not_fn(completes));
    Fail(ErrorType::kNotFound, "--hardware: {} is neither a file nor one of {}{}", name_or_file,
         Join(BuiltInGpuNames()), Suggestion(name_or_file, near));
  }
  return Within(name_or_file, [&] { return Parse(Mapping::OfFile(name_or_file).text()); });
}

Hardware Hardware::Parse(std::string_view text) {
  Hardware hardware;
  try {
    const Json json = ParseJson(text, kMaxSettingsBytes);
    const auto has = [&](const char* key) { return json.contains(key) && !json[key].is_null(); };
    if (has("version") && json["version"] > kHardwareVersion) {
      Fail(ErrorType::kUnimplemented, "its version is newer than this Shakedown");
    }
    if (has("like")) {
      const std::optional<Hardware> like = BuiltInGpu(json["like"].get<std::string>());
      Require(like.has_value(), "`like` must be one of {}", Join(BuiltInGpuNames()));
      hardware = *like;
    }
    std::set<std::string> known = {"version", "like"};
    Keys(hardware, [&](const char* key, auto& value) {
      known.insert(key);
      if (!has(key)) return;
      const Json usual = value;
      Require(std::string_view(json[key].type_name()) == usual.type_name(),
              "{} must be a plain {}, not {}", key, usual.type_name(), JsonLine(json[key]));
      // Such as 80e9, which must fit the integer.
      if (usual.is_number_integer())
        Require(std::abs(json[key].get<double>()) < 0x1p62, "{} is too large", key);
      json[key].get_to(value);
    });
    for (const auto& entry : json.items()) {
      if (!known.contains(entry.key())) hardware.ignored_keys.push_back(entry.key());
    }
  } catch (const Json::exception& error) {
    Fail(ErrorType::kInvalidArgument, "not a description of hardware: {}", error.what());
  }
  Require(hardware.device == "cpu" || hardware.device == "cuda", "device must be cpu or cuda");
  Keys(hardware, []<typename T>(const std::string& key, const T& value) {
    if constexpr (std::is_same_v<T, double> || std::is_same_v<T, int64_t>) {
      Require(value > 0 || !MustBePositive(key), "{} is missing, or is not positive", key);
      Require(value >= 0, "{} must not be negative", key);
    }
  });
  for (const auto& [op, rate] : hardware.bytes_per_second_of_op)
    Require(rate > 0, "the rate of {} is not positive", op);
  Require(hardware.threads <= 1024, "threads is past the limit of 1024");
  return hardware;
}

MemoryBudget BudgetOn(const Hardware& hardware, RunSettings settings) {
  settings.device = hardware.device;
  settings.threads = hardware.threads;
  return {hardware.memory_bytes, std::move(settings)};
}

std::string ToJson(const Hardware& hardware) {
  Json json = {{"version", kHardwareVersion}};
  Keys(hardware, [&](const char* key, const auto& value) { json[key] = value; });
  return JsonText(json);
}

}  // namespace shakedown
