// The control channel over loopback, among connections and servers that do not have its key.
#include "control/internal/control_channel.h"

#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/status_matchers.h"
#include "tests/support/wait.h"

namespace convoy::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;
using Dialing = std::future<absl::StatusOr<Link>>;

sockaddr_in Loopback(int port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<uint16_t>(port)),
          .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Appends what has arrived to `bytes`. Returns false if the peer has hung up.
bool ReadArrived(const Descriptor& from, std::string& bytes) {
  std::array<char, 4096> buffer;
  ssize_t count = 0;
  while ((count = recv(from.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0) {
    bytes.append(buffer.data(), count);
  }
  return count < 0 && errno == EAGAIN;
}

void SendBytes(const Descriptor& to, const std::string& bytes) {
  EXPECT_EQ(send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

class TlsChannelTest : public ::testing::Test {
 protected:
  TlsChannelTest() {
    sockaddr_in address = Loopback(0);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    EXPECT_EQ(bind(other_server_.get(), generic, size), 0);
    EXPECT_EQ(listen(other_server_.get(), 8), 0);
    EXPECT_EQ(getsockname(other_server_.get(), generic, &size), 0);
    other_port_ = ntohs(address.sin_port);
  }

  std::string TicketPart(int index) const {
    return std::vector<std::string>(absl::StrSplit(hub_->ticket(), '/')).at(index);
  }
  std::string Key() const { return TicketPart(2).substr(TicketPart(2).rfind('-') + 1); }

  Descriptor ConnectToHub() const {
    Descriptor fd(socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address = Loopback(std::stoi(TicketPart(1)));
    EXPECT_EQ(connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    return fd;
  }

  static Dialing StartDialing(const std::string& ticket) {
    return std::async(std::launch::async, [ticket] { return Dial(ticket); });
  }
  // With the hub's key, but at the port of the test's own server.
  Dialing StartDialingTheOtherServer() const {
    return StartDialing(absl::StrCat("127.0.0.1/", other_port_, "/", TicketPart(2)));
  }
  Descriptor Accept() const { return Descriptor(accept(other_server_.get(), nullptr, nullptr)); }

  static bool IsDone(const Dialing& dialing) {
    return dialing.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  absl::StatusOr<Link> DialHub(const std::string& ticket) {
    Dialing dialing = StartDialing(ticket);
    while (!IsDone(dialing)) hub_->Admit(absl::Milliseconds(1));
    return dialing.get();
  }

  // Polls the hub until `condition` holds, and keeps its messages. A peer's end reads "gone".
  bool ServeUntil(const std::function<bool()>& condition) {
    return WaitUntil([&] {
      for (const auto& event : hub_->Poll(absl::ZeroDuration())) {
        heard_.push_back(event.message.value_or("gone"));
      }
      return condition();
    });
  }

  std::unique_ptr<ControlHub> hub_ = ControlHub::Listen(/*this_host_only=*/true).value();
  std::vector<std::string> heard_;
  const Descriptor other_server_{socket(AF_INET, SOCK_STREAM, 0)};
  int other_port_ = 0;
};

TEST_F(TlsChannelTest, OnlyAHolderOfTheKeyGetsIn) {
  ASSERT_THAT(hub_->ticket(), StartsWith("127.0.0.1/"));
  std::string wrong = hub_->ticket();
  wrong.back() = wrong.back() == '0' ? '1' : '0';
  EXPECT_THAT(DialHub(wrong),
              FailsWith(absl::StatusCode::kFailedPrecondition, "does not have the job's key"));
  Link member = DialHub(hub_->ticket()).value();
  member.Send("right");
  ASSERT_TRUE(ServeUntil([&] { return !heard_.empty(); }));
  EXPECT_THAT(heard_, ::testing::ElementsAre("right"));
}

TEST_F(TlsChannelTest, TheHubSaysNothingToASilentConnectionAndDropsOneThatIsNotTls) {
  const Descriptor silent = ConnectToHub();
  const Descriptor talker = ConnectToHub();
  SendBytes(talker, std::string("\0\0\0\x40", 4) + Key());
  std::string answer;
  ASSERT_TRUE(ServeUntil([&] { return !ReadArrived(talker, answer); }));
  EXPECT_LE(answer.size(), 7U);  // At most an alert.
  std::string greeting;
  ReadArrived(silent, greeting);
  EXPECT_THAT(greeting, IsEmpty());
  EXPECT_THAT(heard_, IsEmpty());
}

TEST_F(TlsChannelTest, IdleAndSlowConnectionsGiveWayToARank) {
  // The hub keeps an eighth as many strangers as the process may have descriptors.
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const absl::Cleanup restore = [&] { setrlimit(RLIMIT_NOFILE, &usual); };
  const rlimit low{.rlim_cur = 256, .rlim_max = usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
  hub_ = ControlHub::Listen(/*this_host_only=*/true).value();

  // A hub that kept them all would run out of descriptors.
  std::vector<Descriptor> crowd;
  for (int i = 0; i < 160; ++i) {
    crowd.push_back(ConnectToHub());
    if (i % 2 == 1) SendBytes(crowd.back(), "\x16\x03\x01\x01");  // The start of a TLS record.
    hub_->Admit(absl::ZeroDuration());
  }
  std::string ignored;
  EXPECT_FALSE(ReadArrived(crowd.front(), ignored));
  Link rank = DialHub(hub_->ticket()).value();
  rank.Send("hello");
  ASSERT_TRUE(ServeUntil([&] { return !heard_.empty(); }));
  EXPECT_THAT(heard_, ::testing::ElementsAre("hello"));
}

TEST_F(TlsChannelTest, ADialerCallsAgainAfterAHangUpAndGivesUpWhereNothingListens) {
  Dialing dialing = StartDialingTheOtherServer();
  for (int call = 0; call < 3; ++call) {
    std::string hello;
    const Descriptor caller = Accept();
    ASSERT_TRUE(WaitUntil([&] { return !ReadArrived(caller, hello) || !hello.empty(); }));
  }
  shutdown(other_server_.get(), SHUT_RDWR);
  EXPECT_THAT(dialing.get(), FailsWith(absl::StatusCode::kFailedPrecondition, "Cannot reach"));
}

// TLS lets a server ignore the key that it is offered, and show a certificate instead.
TEST_F(TlsChannelTest, AServerWithACertificateInPlaceOfTheKeyIsRefused) {
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  ASSERT_EQ(X509_set_pubkey(certificate.get(), key.get()), 1);
  ASSERT_GT(X509_sign(certificate.get(), key.get(), nullptr), 0);
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> settings(SSL_CTX_new(TLS_server_method()),
                                                              SSL_CTX_free);
  ASSERT_EQ(SSL_CTX_use_certificate(settings.get(), certificate.get()), 1);
  ASSERT_EQ(SSL_CTX_use_PrivateKey(settings.get(), key.get()), 1);
  const std::unique_ptr<SSL, void (*)(SSL*)> server(SSL_new(settings.get()), SSL_free);

  Dialing dialing = StartDialingTheOtherServer();
  const Descriptor caller = Accept();
  SSL_set_fd(server.get(), caller.get());
  EXPECT_NE(SSL_accept(server.get()), 1);
  EXPECT_EQ(SSL_version(server.get()), TLS1_3_VERSION);
  EXPECT_THAT(dialing.get(),
              FailsWith(absl::StatusCode::kFailedPrecondition, "does not have the job's key"));
}

TEST_F(TlsChannelTest, TrafficCannotBeReadChangedOrReplayed) {
  Dialing dialing = StartDialingTheOtherServer();
  const Descriptor to_rank = Accept();
  const Descriptor to_hub = ConnectToHub();
  std::string from_rank;
  std::string from_hub;
  const auto relay = [](const Descriptor& from, const Descriptor& to, std::string& record) {
    const size_t known = record.size();
    ReadArrived(from, record);
    if (record.size() > known) SendBytes(to, record.substr(known));
  };
  const auto relay_until = [&](const std::function<bool()>& condition) {
    return ServeUntil([&] {
      relay(to_rank, to_hub, from_rank);
      relay(to_hub, to_rank, from_hub);
      return condition();
    });
  };
  ASSERT_TRUE(relay_until([&] { return IsDone(dialing); }));
  Link rank = dialing.get().value();
  rank.Send("a private message");
  ASSERT_TRUE(relay_until([&] { return !heard_.empty(); }));
  EXPECT_THAT(absl::BytesToHexString(from_rank + from_hub), Not(HasSubstr(Key())));
  EXPECT_THAT(from_rank + from_hub, AllOf(Not(HasSubstr(Key())), Not(HasSubstr("private"))));

  const Descriptor replay = ConnectToHub();
  SendBytes(replay, from_rank);
  std::string answer;
  ASSERT_TRUE(ServeUntil([&] { return !ReadArrived(replay, answer); }));

  rank.Send("changed on the way");
  std::string changed;
  ASSERT_TRUE(WaitUntil([&] { return !ReadArrived(to_rank, changed) || !changed.empty(); }));
  changed.back() ^= 1;
  SendBytes(to_hub, changed);
  ASSERT_TRUE(ServeUntil([&] { return heard_.size() > 1; }));
  EXPECT_THAT(heard_, ::testing::ElementsAre("a private message", "gone"));
}

// One read of the socket brings more messages than one Poll returns.
TEST_F(TlsChannelTest, ABurstAndTheLongestMessageArriveWholeAndInOrder) {
  Link rank = DialHub(hub_->ticket()).value();
  std::vector<std::string> sent;
  for (int i = 0; i < 200; ++i) rank.Send(sent.emplace_back(absl::StrCat(i)));
  ASSERT_TRUE(ServeUntil([&] { return heard_.size() == sent.size(); }));
  rank.Send(sent.emplace_back(Link::kLongestMessage, 'm'));
  ASSERT_TRUE(ServeUntil([&] { return !rank.Receive() && heard_.size() == sent.size(); }));
  EXPECT_TRUE(heard_ == sent);
}

TEST_F(TlsChannelTest, APeersLastWordsArriveAndWritingToItRaisesNoSignal) {
  Link rank = DialHub(hub_->ticket()).value();
  hub_->Send(0, "goodbye");
  hub_.reset();
  for (int i = 0; i < 100; ++i) rank.Send("anyone there?");
  std::vector<std::string> received;
  ASSERT_TRUE(WaitUntil([&] {
    if (const auto message = rank.Receive()) received.push_back(*message);
    return !rank.open();
  }));
  EXPECT_THAT(received, ::testing::ElementsAre("goodbye"));
}

TEST_F(TlsChannelTest, NoErrorOrPrintedTextShowsTheKey) {
  const std::string ticket = hub_->ticket();
  const std::string hidden = ticket.substr(0, ticket.size() - Key().size()) + "(hidden)";
  EXPECT_EQ(WithoutKeys(ticket + "a " + ticket + "\n"), hidden + "a " + hidden + "\n");
  EXPECT_EQ(WithoutKeys(ticket.substr(0, ticket.size() - 3)), hidden);
  EXPECT_EQ(WithoutKeys("convoy-key-face.txt\n"), "convoy-key-face.txt\n");
  for (const std::string& malformed : {ticket + "0", ticket + "/more", "x/" + ticket}) {
    const absl::Status status = Dial(malformed).status();
    EXPECT_THAT(status, FailsWith(absl::StatusCode::kInvalidArgument, "malformed"));
    EXPECT_THAT(status.ToString(), Not(HasSubstr(Key())));
  }
}

}  // namespace
}  // namespace convoy::test
