#include "tuner/cost/hardware.h"

#include <cmath>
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
  key("overlaps", hardware.overlaps);
  key("threads", hardware.threads);
  key("ranks_per_core", hardware.ranks_per_core);
}

// NVIDIA's data sheets, for the SXM boards in a DGX.
struct DataSheet {
  double fp32_flops;
  double half_precision_flops;
  double memory_bytes_per_second;
  double nvlink;
  double network;
  double pcie;
};

// The shares of the peaks are the same for every board, and fitted to no training run. Large
// matmuls reach 80 to 87% in the measurements of Stas Bekman's Machine Learning Engineering book.
Hardware GpuOf(const std::string& name, const DataSheet& sheet) {
  constexpr double kShare = 0.8;
  return {.name = name,
          .memory_bytes = UsableGpuBytes(int64_t{79} << 30),
          .fp32_flops = kShare * sheet.fp32_flops,
          .half_precision_flops = kShare * sheet.half_precision_flops,
          .attention_share = 0.7,
          .memory_bytes_per_second = 0.9 * sheet.memory_bytes_per_second,
          .seconds_per_op = 2e-6,
          .host_bytes_per_second = kShare * sheet.pcie,
          .within_node = {1e-6, kShare * sheet.nvlink},
          .between_nodes = {5e-6, kShare * sheet.network}};
}

std::optional<Hardware> BuiltIn(const std::string& name) {
  if (name == "a100-80gb") return GpuOf(name, {19.5e12, 312e12, 2039e9, 300e9, 25e9, 32e9});
  if (name == "h100-80gb") return GpuOf(name, {67e12, 989e12, 3350e9, 450e9, 50e9, 64e9});
  return std::nullopt;
}

}  // namespace

int64_t UsableGpuBytes(int64_t free_bytes) {
  constexpr int64_t kLibraryBytes = int64_t{1} << 30;
  return std::max<int64_t>(free_bytes - kLibraryBytes, 0) / 100 * 97;
}

Hardware Hardware::Load(const std::string& name_or_file) {
  if (const std::optional<Hardware> known = BuiltIn(name_or_file)) return *known;
  if (!fs::exists(name_or_file)) {
    Fail(ErrorType::kNotFound, "--hardware: {} is neither a file nor one of a100-80gb, h100-80gb{}",
         name_or_file, Suggestion(name_or_file, {"a100-80gb", "h100-80gb"}));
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
      Require(BuiltIn(json["like"]).has_value(), "`like` must be a100-80gb or h100-80gb");
      hardware = *BuiltIn(json["like"]);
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
      const bool may_be_zero = key.ends_with("latency") || key == "seconds_per_op";
      Require(value > 0 || (may_be_zero && value == 0), "{} is missing, or is not positive", key);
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
