#include "tests/emulator/cudnn/descriptor.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/cudnn/schema.h"
#include "tests/emulator/device_work.h"

namespace emulator::cudnn {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<Descriptor>> live;
};

// Never destroyed, so that static objects may destroy their descriptors at exit.
Registry& Descriptors() {
  static Registry& registry = *new Registry;
  return registry;
}

const Attribute& FindAttribute(const Descriptor& descriptor, Descriptor::Name name,
                               cudnnBackendAttributeType_t type) {
  const std::vector<Attribute>& attributes = *AttributesOf(descriptor.type);
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  const std::string label = "attribute " + std::to_string(name);
  Require(found != attributes.end(), CUDNN_STATUS_BAD_PARAM,
          label + " does not belong to this descriptor, or is not modelled");
  Require(found->type == type, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, label + " has another type");
  return *found;
}

void RequireKind(const Attribute& attribute, const Descriptor& child) {
  Require(attribute.holds ? child.type == *attribute.holds : IsOperation(child.type),
          CUDNN_STATUS_BAD_PARAM_DESCRIPTOR_TYPE, "the attribute holds another kind of descriptor");
}

}  // namespace

Descriptor* CreateDescriptor(cudnnBackendDescriptorType_t type) {
  Require(AttributesOf(type) != nullptr, CUDNN_STATUS_NOT_SUPPORTED,
          "descriptor type " + std::to_string(type) + " is not modelled");
  const auto descriptor = std::make_shared<Descriptor>(Descriptor{.type = type});
  const std::lock_guard lock(Descriptors().mutex);
  Descriptors().live.emplace(descriptor.get(), descriptor);
  return descriptor.get();
}

void DestroyDescriptor(cudnnBackendDescriptor_t pointer) {
  GetDescriptor(pointer);
  const std::lock_guard lock(Descriptors().mutex);
  Descriptors().live.erase(pointer);
}

std::shared_ptr<Descriptor> FindDescriptor(cudnnBackendDescriptor_t pointer) {
  if (pointer == nullptr) return nullptr;
  const std::lock_guard lock(Descriptors().mutex);
  const auto found = Descriptors().live.find(pointer);
  if (found == Descriptors().live.end()) Violation("a cuDNN descriptor that is not alive is used");
  return found->second;
}

Descriptor& GetDescriptor(cudnnBackendDescriptor_t pointer) {
  Require(pointer != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the descriptor is null");
  return *FindDescriptor(pointer);
}

void SetAttribute(Descriptor& descriptor, Descriptor::Name name, cudnnBackendAttributeType_t type,
                  int64_t count, const void* elements) {
  Require(!descriptor.finalized, CUDNN_STATUS_BAD_PARAM, "the descriptor is already finalised");
  const Attribute& attribute = FindAttribute(descriptor, name, type);
  Require(attribute.use != Use::kReadOnly, CUDNN_STATUS_BAD_PARAM, "the attribute is read-only");
  Require(count >= std::min<int64_t>(1, attribute.max_count) && count <= attribute.max_count,
          CUDNN_STATUS_BAD_PARAM, "wrong number of elements");
  Require(elements != nullptr, CUDNN_STATUS_BAD_PARAM, "the elements are null");
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* bytes = static_cast<const char*>(elements);
    descriptor.values[name].assign(bytes, bytes + count * ElementBytes(type));
    return;
  }
  std::vector<std::shared_ptr<const Descriptor>> children;
  for (int64_t i = 0; i < count; ++i) {
    const Descriptor& child = GetDescriptor(static_cast<void* const*>(elements)[i]);
    RequireKind(attribute, child);
    Require(child.finalized, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED,
            "a descriptor must be finalised before it is given to another");
    children.push_back(std::make_shared<const Descriptor>(child));
  }
  descriptor.children[name] = std::move(children);
}

void GetAttribute(const Descriptor& descriptor, Descriptor::Name name,
                  cudnnBackendAttributeType_t type, int64_t capacity, int64_t* count,
                  void* elements) {
  Require(descriptor.finalized, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is not finalised");
  const Attribute& attribute = FindAttribute(descriptor, name, type);
  Require(capacity >= 0, CUDNN_STATUS_BAD_PARAM, "a negative number of elements");
  const bool only_counts = capacity == 0 || elements == nullptr;
  int64_t size = 0;
  if (const auto found = descriptor.values.find(name); found != descriptor.values.end()) {
    size = std::ssize(found->second) / ElementBytes(type);
    if (!only_counts) {
      size = std::min(size, capacity);
      std::copy_n(found->second.begin(), size * ElementBytes(type), static_cast<char*>(elements));
    }
  } else if (descriptor.Has(name)) {
    const auto& children = descriptor.children.at(name);
    size = only_counts ? std::ssize(children) : std::min(std::ssize(children), capacity);
    // The caller supplies descriptors of its own, which are filled in.
    for (int64_t i = 0; !only_counts && i < size; ++i) {
      Descriptor& target = GetDescriptor(static_cast<void* const*>(elements)[i]);
      RequireKind(attribute, target);
      target = *children[i];
    }
  }
  if (count != nullptr) *count = size;
}

const Descriptor& EngineOf(const Descriptor& descriptor) {
  if (descriptor.type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) return descriptor;
  if (descriptor.type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR) {
    return descriptor.Child(CUDNN_ATTR_ENGINECFG_ENGINE);
  }
  return EngineOf(descriptor.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
}

const std::shared_ptr<const Graph>& GraphOf(const Descriptor& descriptor) {
  return EngineOf(descriptor).Child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).graph;
}

}  // namespace emulator::cudnn
