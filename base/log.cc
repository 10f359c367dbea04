#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>
#include <mutex>

namespace shakedown {

namespace {

// spdlog's own file sinks open a path themselves, and would follow a link.
class DescriptorSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  DescriptorSink(std::optional<Descriptor> file, std::string name)
      : file_(std::move(file)), name_(std::move(name)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    if (file_ && !name_.empty()) return file_->Write({line.data(), line.size()}, name_);
    [[maybe_unused]] const ssize_t written =
        write(file_ ? file_->number() : STDERR_FILENO, line.data(), line.size());
  }
  void flush_() override {}

  // Empty for standard error.
  std::optional<Descriptor> file_;
  std::string name_;
};

}  // namespace

struct Logger::Backend {
  explicit Backend(const std::string& prefix) : logger(prefix) {
    // spdlog calls this while it handles the sink's exception.
    logger.set_error_handler([](const std::string& /*message*/) { throw; });
  }

  void Add(std::optional<Descriptor> file, const std::string& name) {
    logger.sinks().push_back(std::make_shared<DescriptorSink>(std::move(file), name));
    logger.set_pattern("%n%v");
  }

  void Log(spdlog::level::level_enum level, std::string_view line) {
    logger.log(level, spdlog::string_view_t(line.data(), line.size()));
  }

  spdlog::logger logger;
};

Logger::Logger(const std::string& prefix) : backend_(std::make_shared<Backend>(prefix)) {}

Logger Logger::Console(const std::string& prefix) {
  Logger console(prefix);
  console.backend_->Add(std::nullopt, "");
  return console;
}

void Logger::AddFile(Descriptor file, const std::string& name) {
  backend_->Add(std::move(file), name);
}

void Logger::Info(std::string_view line) const { backend_->Log(spdlog::level::info, line); }

void Logger::Note(std::string_view line) const { Info(fmt::format("note: {}", line)); }

void Logger::Warning(std::string_view line) const {
  backend_->Log(spdlog::level::warn, fmt::format("warning: {}", line));
}

void Logger::Failure(const Error& error) const {
  backend_->Log(spdlog::level::err, fmt::format("{}: {}", Name(error.type()), error.what()));
}

}  // namespace shakedown
