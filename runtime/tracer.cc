#include "runtime/tracer.h"

#include <array>
#include <nlohmann/json.hpp>

namespace shakedown {
namespace {

using Json = nlohmann::json;

std::string TraceOf(Json events) {
  return Json{{"version", 1}, {"traceEvents", std::move(events)}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void Tracer::BeforeOp(const BoundProgram& /*program*/, const Op& /*op*/) { start_ = Clock::now(); }

void Tracer::AfterOp(const BoundProgram& program, const Op& op) {
  if (op.def->view || IsConditional(op)) return;
  events_.push_back({&program.program(), &op, step_, start_, Clock::now()});
}

std::string Tracer::ToJson(int rank) const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  constexpr std::array kRoles = {"forward", "backward", "optimize"};
  Json events = Json::array();
  for (const Event& event : events_) {
    const Cost cost = CostOf({*event.program, *event.op});
    Json outputs = Json::object();
    for (const ValueId value : Flatten(event.op->outputs)) {
      outputs[event.program->name(value)] = ToString(event.program->type(value));
    }
    events.push_back({{"name", event.op->def->name},
                      {"cat", kRoles.at(static_cast<size_t>(event.op->role))},
                      {"ph", "X"},
                      {"pid", rank},
                      {"tid", 0},
                      {"ts", Microseconds(event.start.time_since_epoch()).count()},
                      {"dur", Microseconds(event.end - event.start).count()},
                      {"args",
                       {{"step", event.step},
                        {"writes", outputs},
                        {"flops", cost.flops},
                        {"bytes", cost.bytes}}}});
  }
  return TraceOf(std::move(events));
}

std::string MergeTraces(const std::vector<std::string>& traces) {
  Json events = Json::array();
  for (const std::string& text : traces) {
    Json trace = Json::parse(text);
    for (Json& event : trace.at("traceEvents")) events.push_back(std::move(event));
  }
  return TraceOf(std::move(events));
}

}  // namespace shakedown
