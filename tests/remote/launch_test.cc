// The mirror and its credentials in real jobs.
#include <atomic>

#include "tests/launch/hosts_test.h"
#include "tests/support/s3_server.h"

namespace convoy::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using Request = HttpServer::Request;
using Response = HttpServer::Response;

class MirrorMpiTest : public SimulatedHostsTest {
 protected:
  static void ExpectNoSecret(const std::string& text, const std::string& place) {
    for (const char* secret :
         {S3Server::kAccessKey, S3Server::kSecretKey, S3Server::kSessionToken, "hush"}) {
      EXPECT_THAT(text, Not(HasSubstr(secret))) << "in " << place;
    }
  }

  S3Server s3_;
};

TEST_F(MirrorMpiTest, AJobThatIsPreemptedGoesOnUnderBareMpirunOnAnEmptyMachine) {
  const ProcessResult stopped =
      RunProcess(Launch("-n 2 --mirror s3://bucket/run", "fault=term step=15"));
  ASSERT_THAT(stopped, ExitsWith(75, "Preempted at step"));
  const int64_t last = Status().step;
  std::filesystem::remove_all(run_dir());

  const ProcessResult resumed = RunProcess(
      Command{"env", "CONVOY_MIRROR=s3://bucket/run", "CONVOY_RUN_DIR=" + run_dir()} + Bare(3, ""));
  ASSERT_THAT(resumed, ExitsWith(0, "Fetching s3://bucket/run/checkpoints/step-"));
  EXPECT_THAT(resumed.out, HasSubstr(absl::StrCat("rank 2 of 3 starts at step ", last)));
  ExpectTheBitsOfAnUndisturbedRun();
  EXPECT_EQ(CountOccurrences(s3_.objects().at("run/convoy-run.json"), "\"resumed_from\""), 2);
  EXPECT_THAT(RunProcess(Convoy("diff s3://bucket/run " + run_dir())), ExitsWith(0, ""));

  EXPECT_THAT(RunProcess(Convoy("export s3://bucket/run " + run_dir() + "/all")), ExitsWith(0, ""));
  EXPECT_THAT(RunProcess(Convoy("diff s3://bucket/run " + run_dir() + "/all")), ExitsWith(0, ""));

  s3_.Remove("run/checkpoints/step-20/rank-1.safetensors");
  const ProcessResult verified = RunProcess(Convoy("verify s3://bucket/run"));
  EXPECT_EQ(verified.exit_code, 1);
  EXPECT_THAT(verified.out, HasSubstr("damaged  s3://bucket/run/checkpoints/step-20"));
}

TEST_F(MirrorMpiTest, APreemptionWhoseUploadOutlastsTheGraceTimeIsAFailure) {
  s3_.Intercept([](const Request& request) -> std::optional<Response> {
    if (!absl::StrContains(request.path, "/step-")) return {};
    return Response{.fault = Response::Fault::kHang};
  });
  EXPECT_THAT(RunProcess(Launch("-n 2 --grace 3 --mirror s3://bucket/run", "fault=term step=5")),
              ExitsWith(1, "within its grace time"));
}

TEST_F(MirrorMpiTest, AnAuditLeavesTheMirrorAlone) {
  const ProcessResult audited = RunProcess(Command{"env", "CONVOY_MIRROR=s3://bucket/run"} +
                                           Convoy("audit -n 1 --") + Trainer("steps=4"));
  EXPECT_EQ(audited.exit_code, 0) << audited;
  EXPECT_TRUE(s3_.http().requests().empty());
}

TEST_F(MirrorMpiTest, CredentialsReachEveryHostAndNoCommandLineOrFile) {
  OnHosts(2, [&] {
    // The real ssh does not pass on the environment.
    const std::string ssh = folder_ / "ssh";
    WriteFile(ssh,
              "#!/bin/sh\nunset AWS_SECRET_ACCESS_KEY\necho \"$@\" >> \"$0.log\"\n"
              "exec /run/test-hosts/bin/ssh \"$@\"\n");
    std::filesystem::permissions(ssh, std::filesystem::perms::owner_all);
    Process job(Command{"env", "OMPI_MCA_plm_rsh_agent=" + ssh, "PRTE_MCA_plm_ssh_agent=" + ssh} +
                Launch("--hosts host1,host2 --mirror s3://bucket/run",
                       "steps=1000000 from=http://me:hush@127.0.0.1/weights?hush"));
    ASSERT_TRUE(WaitUntil([&] { return s3_.objects().contains("run/writer.txt"); })) << job.err();
    EXPECT_THAT(ReadProc(PidOf(1), "environ"), HasSubstr(S3Server::kSecretKey));
    const std::vector<pid_t> processes = Processes();
    EXPECT_GE(processes.size(), 7);
    for (const pid_t pid : processes) ExpectNoSecret(ReadProc(pid, "cmdline"), "a command line");

    s3_.Intercept([](const Request& request) {
      return S3Server::Error(403, "Expired", request.Header("x-amz-security-token"));
    });
    kill(job.pid(), SIGTERM);
    const ProcessResult result = job.Wait();
    EXPECT_THAT(result, ExitsWith(1, "403 Expired"));
    ExpectNoSecret(result.out + result.err + ReadFile(ssh + ".log"), "the output");
    for (const auto& entry : std::filesystem::recursive_directory_iterator(run_dir())) {
      if (entry.is_regular_file()) ExpectNoSecret(ReadFile(entry.path()), entry.path());
    }
    for (const auto& [key, bytes] : s3_.objects()) ExpectNoSecret(bytes, key);
  });
}

TEST_F(MirrorMpiTest, TheCommandsErrorsHideTheSecretsOfAUrl) {
  const std::string url = s3_.http().url() + "/weights?hush";
  for (const std::string& arguments :
       {"inspect " + url, "verify " + url, "records " + url, "inspect a " + url,
        "export " + url + " " + run_dir(), "run --run-dir " + url + " -- true"}) {
    const ProcessResult result = RunProcess(Convoy(arguments));
    EXPECT_THAT(result, ExitsWith(2, "/weights")) << arguments;
    ExpectNoSecret(result.out + result.err, arguments);
  }
}

}  // namespace
}  // namespace convoy::test
