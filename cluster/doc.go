// Package cluster is the wire between a coordinator and its workers: the token and the keys
// that follow from it, the embedded NATS server, the messages, gossip, bulk transfers, and
// collectives between CPU workers. It makes no decisions about the run.
//
// A Conn never reconnects. So for as long as one lives, its messages arrive once and in order,
// and nothing here numbers or repeats them. A worker that loses its Conn joins again as a new one.
//
// The coordinator calls Listen, and reads what workers say from Server.Receive. A worker calls
// Dial and Conn.Join, and then answers each Order with Reports.
package cluster
