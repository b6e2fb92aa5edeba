// The sockets between the ranks of one communicator, which may be threads or processes.
#pragma once

#include <nccl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "standin.h"

namespace standin {

struct Aborted {};

// Transfer is what is left to move to and from one peer.
struct Transfer {
  const void* out = nullptr;
  size_t out_bytes = 0;
  void* in = nullptr;
  size_t in_bytes = 0;
};

class Mesh {
 public:
  const int rank, size;
  std::atomic<bool> aborted{false};

  Mesh(int rank, int size) : rank(rank), size(size), peers(size, -1) {}
  ~Mesh() { hang_up(); }

  // Each rank calls the lower ones and answers the higher ones.
  void connect_all(const std::string& id) {
    listener = open_socket();
    sockaddr_un own = address(id, rank);
    REQUIRE(!bind(listener, (sockaddr*)&own, sizeof own), ncclInvalidUsage, "two members are rank %d", rank);
    listen(listener, size);
    for (int peer = 0; peer < rank; peer++) {
      sockaddr_un other = address(id, peer);
      peers[peer] = open_socket();
      while (connect(peers[peer], (sockaddr*)&other, sizeof other)) pause();
      send(peers[peer], &rank, sizeof rank, MSG_NOSIGNAL);
    }
    for (int answered = rank + 1; answered < size; answered++) {
      int caller, peer;
      while ((caller = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0) pause();
      while (recv(caller, &peer, sizeof peer, 0) != sizeof peer) pause();
      REQUIRE(peer < size, ncclInvalidUsage, "rank %d has called a group of %d", peer, size);
      peers[peer] = caller;
    }
  }

  // Moves everything, to and from all peers at once. The entry of this rank is ignored.
  void exchange(std::vector<Transfer> transfers) {
    transfers[rank] = {};
    for (;;) {
      if (aborted) throw Aborted{};
      std::vector<pollfd> busy;
      for (int peer = 0; peer < size; peer++) {
        Transfer& t = transfers[peer];
        if (t.out_bytes) advance(peer, t.out, t.out_bytes, send(peers[peer], t.out, t.out_bytes, MSG_NOSIGNAL));
        if (t.in_bytes) advance(peer, t.in, t.in_bytes, recv(peers[peer], t.in, t.in_bytes, 0));
        if (short events = (t.out_bytes ? POLLOUT : 0) | (t.in_bytes ? POLLIN : 0)) busy.push_back({peers[peer], events, 0});
      }
      if (busy.empty()) return;
      poll(busy.data(), busy.size(), 10);
    }
  }

  void pause() {
    if (aborted) throw Aborted{};
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }

  void hang_up() {
    for (int& peer : peers) close(std::exchange(peer, -1));
    close(std::exchange(listener, -1));
  }

 private:
  int listener = -1;
  std::vector<int> peers;

  static int open_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

  // An abstract address leaves no file behind when its process is killed.
  static sockaddr_un address(const std::string& id, int rank) {
    sockaddr_un address{AF_UNIX, {}};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s-%d", id.c_str(), rank);
    return address;
  }

  template <class Pointer>
  static void advance(int peer, Pointer& data, size_t& left, ssize_t moved) {
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (moved <= 0) throw Refusal{ncclRemoteError, "rank " + std::to_string(peer) + " has closed its connection"};
    data = (char*)data + moved;
    left -= moved;
  }
};

}  // namespace standin
