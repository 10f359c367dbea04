#pragma once

// Backend descriptors: attributes checked against a table, and frozen by finalisation.

#include <cudnn.h>

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace emulator::cudnn {

struct Graph;

struct Descriptor {
  using Name = cudnnBackendAttributeName_t;

  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  std::map<Name, std::vector<char>> values;
  // Copies, because the frontend destroys an operation's parts while the operation lives.
  std::map<Name, std::vector<std::shared_ptr<const Descriptor>>> children;
  std::shared_ptr<const Graph> graph;  // Of a finalised operation graph.

  bool Has(Name name) const { return values.contains(name) || children.contains(name); }
  const Descriptor& Child(Name name) const { return *children.at(name).front(); }

  template <typename T>
  std::vector<T> List(Name name) const {
    const auto found = values.find(name);
    if (found == values.end() || found->second.empty()) return {};
    std::vector<T> list(found->second.size() / sizeof(T));
    std::memcpy(list.data(), found->second.data(), found->second.size());
    return list;
  }

  template <typename T>
  T Value(Name name, T otherwise = {}) const {
    const std::vector<T> list = List<T>(name);
    return list.empty() ? otherwise : list.front();
  }

  template <typename T>
  void Put(Name name, const std::vector<T>& list) {
    const auto* bytes = reinterpret_cast<const char*>(list.data());
    values[name].assign(bytes, bytes + list.size() * sizeof(T));
  }
};

Descriptor* CreateDescriptor(cudnnBackendDescriptorType_t type);
void DestroyDescriptor(cudnnBackendDescriptor_t pointer);

// Null for a null pointer. A violation if the descriptor was destroyed or never made.
std::shared_ptr<Descriptor> FindDescriptor(cudnnBackendDescriptor_t pointer);
// The same, but a null pointer is refused.
Descriptor& GetDescriptor(cudnnBackendDescriptor_t pointer);

void SetAttribute(Descriptor& descriptor, Descriptor::Name name, cudnnBackendAttributeType_t type,
                  int64_t count, const void* elements);
void GetAttribute(const Descriptor& descriptor, Descriptor::Name name,
                  cudnnBackendAttributeType_t type, int64_t capacity, int64_t* count,
                  void* elements);
void Finalize(Descriptor& descriptor);

// For an execution plan, an engine configuration or an engine.
const Descriptor& EngineOf(const Descriptor& descriptor);
const std::shared_ptr<const Graph>& GraphOf(const Descriptor& descriptor);

}  // namespace emulator::cudnn
