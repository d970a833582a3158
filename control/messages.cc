#include "control/internal/messages.h"

namespace convoy {

std::string SayHeartbeat(const Heartbeat& beat) {
  ControlMessage message;
  wire::Heartbeat& out = *message.mutable_heartbeat();
  out.set_progress(beat.progress);
  out.set_waiting(beat.waiting);
  out.set_training(beat.training);
  out.set_preempting(beat.preempting);
  out.set_signalled(beat.signalled);
  out.set_heeds_preemption(beat.heeds_preemption);
  out.set_saving(beat.saving);
  out.set_step(beat.step);
  out.set_resumed_step(beat.resumed_step);
  out.set_resumable_step(beat.resumable_step);
  out.set_undone_steps(beat.undone_steps);
  out.set_place(beat.place);
  out.set_hang_timeout_us(absl::ToInt64Microseconds(beat.hang_timeout));
  out.set_startup_timeout_us(absl::ToInt64Microseconds(beat.startup_timeout));
  out.set_step_time_us(absl::ToInt64Microseconds(beat.step_time));
  out.set_saved_step_time_us(absl::ToInt64Microseconds(beat.saved_step_time));
  out.set_runs_own_loop(beat.runs_own_loop);
  out.set_current_checkpoint(beat.current_checkpoint);
  out.set_job_id(beat.job_id);
  out.set_checkpoints_folder(beat.checkpoints_folder);
  out.set_checkpoints_token(beat.checkpoints_token);
  out.set_answered_save_request(beat.save_answer.request);
  if (beat.save_answer.step) out.set_answered_save_step(*beat.save_answer.step);
  out.set_resident_bytes(beat.resident_bytes);
  out.set_gpu_bytes(beat.gpu_bytes);
  return message.SerializeAsString();
}

std::string SayPulse(absl::Duration silence_limit) {
  return Say([&](auto& message) { message.set_pulse(absl::ToInt64Microseconds(silence_limit)); });
}

wire::Hello MakeHello(int rank, const std::string& host) {
  wire::Hello hello;
  hello.set_version(kControlVersion);
  hello.set_rank(rank);
  hello.set_host(host);
  return hello;
}

ControlMessage ReadMessage(const std::string& bytes) {
  ControlMessage message;
  if (!message.ParseFromString(bytes)) message.Clear();
  return message;
}

Heartbeat ReadHeartbeat(const wire::Heartbeat& message) {
  SaveAnswer save_answer{.request = message.answered_save_request()};
  if (message.has_answered_save_step()) save_answer.step = message.answered_save_step();
  return {.progress = message.progress(),
          .waiting = message.waiting(),
          .training = message.training(),
          .preempting = message.preempting(),
          .signalled = message.signalled(),
          .heeds_preemption = message.heeds_preemption(),
          .saving = message.saving(),
          .step = message.step(),
          .resumed_step = message.resumed_step(),
          .resumable_step = message.resumable_step(),
          .undone_steps = message.undone_steps(),
          .place = std::string(message.place()),
          .hang_timeout = absl::Microseconds(message.hang_timeout_us()),
          .startup_timeout = absl::Microseconds(message.startup_timeout_us()),
          .step_time = absl::Microseconds(message.step_time_us()),
          .saved_step_time = absl::Microseconds(message.saved_step_time_us()),
          .runs_own_loop = message.runs_own_loop(),
          .current_checkpoint = std::string(message.current_checkpoint()),
          .job_id = std::string(message.job_id()),
          .checkpoints_folder = std::string(message.checkpoints_folder()),
          .checkpoints_token = std::string(message.checkpoints_token()),
          .save_answer = save_answer,
          .resident_bytes = message.resident_bytes(),
          .gpu_bytes = message.gpu_bytes()};
}

}  // namespace convoy
