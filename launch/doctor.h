// `convoy doctor` launches convoy-doctor-rank as a job. Each rank prints one line for each check.
#pragma once

namespace convoy {

// It lies beside `convoy`.
inline constexpr const char* kDoctorRankProgram = "convoy-doctor-rank";

// A line begins with one of these.
inline constexpr const char* kPassMark = "  ok    ";
inline constexpr const char* kNoteMark = "  note  ";
inline constexpr const char* kFailMark = "  FAIL  ";

}  // namespace convoy
