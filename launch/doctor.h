// What `convoy doctor` shares with convoy-doctor-rank, the program that it launches as a job. Each
// rank prints one line for each check.
#pragma once

namespace convoy {

// The program is installed in the same folder as `convoy`.
inline constexpr const char* kDoctorRankProgram = "convoy-doctor-rank";

// Each line of the report on a check begins with one of these marks.
inline constexpr const char* kPassMark = "  ok    ";
inline constexpr const char* kNoteMark = "  note  ";
inline constexpr const char* kFailMark = "  FAIL  ";

}  // namespace convoy
