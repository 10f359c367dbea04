#include "runtime/tracer.h"

#include <array>
#include "base/json.h"

namespace shakedown {
namespace {

std::string TraceOf(SortedJson events) {
  return JsonLine(SortedJson{{"version", 1}, {"traceEvents", std::move(events)}});
}

}  // namespace

void Tracer::BeforeOp(const BoundProgram& /*program*/, const Op& /*op*/) { start_ = Clock::now(); }

void Tracer::AfterOp(const BoundProgram& program, const Op& op) {
  if (op.def->view || IsConditional(op)) return;
  events_.push_back({&program.program(), &op, step_, start_, Clock::now()});
}

std::string Tracer::ToJson(int rank, double clock_offset) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr std::array kRoles = {"forward", "backward", "optimize"};
  SortedJson events = SortedJson::array();
  for (const Event& event : events_) {
    const Cost cost = CostOf({*event.program, *event.op});
    SortedJson outputs = SortedJson::object();
    for (const ValueId value : Flatten(event.op->outputs)) {
      outputs[event.program->name(value)] = ToString(event.program->type(value));
    }
    events.push_back(
        {{"name", event.op->def->name},
         {"cat", kRoles.at(static_cast<size_t>(event.op->role))},
         {"ph", "X"},
         {"pid", rank},
         {"tid", 0},
         {"ts", Microseconds(event.start.time_since_epoch()).count() + 1e6 * clock_offset},
         {"dur", Microseconds(event.end - event.start).count()},
         {"args",
          {{"step", event.step},
           {"scope", event.op->scope ? *event.op->scope : ""},
           {"writes", outputs},
           {"flops", cost.flops},
           {"bytes", cost.bytes}}}});
    // The ops that a fused loop stands for.
    const Attributes& attributes = event.op->attributes;
    if (attributes.contains("members"))
      events.back()["args"]["members"] = std::get<Strings>(attributes.at("members"));
  }
  return TraceOf(std::move(events));
}

std::string MergeTraces(const std::vector<std::string>& traces) {
  SortedJson events = SortedJson::array();
  for (const std::string& text : traces) {
    SortedJson trace = SortedJson::parse(text);
    for (SortedJson& event : trace.at("traceEvents")) events.push_back(std::move(event));
  }
  return TraceOf(std::move(events));
}

}  // namespace shakedown
