package testkit

import (
	"net"
	"net/netip"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Nameserver answers every question for an IPv4 address with one, after a packet that is no answer.
func Nameserver(t *testing.T, listen, address string) netip.AddrPort {
	conn := must.Get(net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(listen))))
	var serving sync.WaitGroup
	serving.Go(func() {
		for buffer := make([]byte, 512); ; {
			n, client, err := conn.ReadFromUDPAddrPort(buffer)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			if message.Response = true; message.Questions[0].Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: message.Questions[0].Name, Class: dnsmessage.ClassINET},
					Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
				}}
			}
			_, _ = conn.WriteToUDPAddrPort([]byte("noise"), client)
			_, _ = conn.WriteToUDPAddrPort(must.Get(message.Pack()), client)
		}
	})
	t.Cleanup(func() { conn.Close(); serving.Wait() })
	return conn.LocalAddr().(*net.UDPAddr).AddrPort()
}
