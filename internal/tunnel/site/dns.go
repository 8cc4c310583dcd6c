package site

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

// A node sends its peer here with a hosts entry for the mesh's name, and the
// site must still find the gateway under that name. Go's resolver, like libc's,
// cannot be told to pass over the hosts file, so this file asks the nameservers.

const (
	// nameserverTime leaves time for three within one dial.
	nameserverTime = 1500 * time.Millisecond
	// maxAnswer is the size that fits every path without fragments.
	maxAnswer = 1232
)

// systemNameservers lists those of resolv.conf. systemd-resolved's stub answers
// from the hosts file too, so the servers behind it follow.
func systemNameservers() (servers []netip.AddrPort) {
	for _, file := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		text, _ := os.ReadFile(file) // A file that is not there names none.
		servers = append(servers, parseNameservers(string(text))...)
	}
	return servers
}

func parseNameservers(text string) (servers []netip.AddrPort) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if address, err := netip.ParseAddr(fields[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(address, 53))
			}
		}
	}
	return servers
}

// lookUpInDNS returns the addresses that are wanted, from the first server that has any.
func lookUpInDNS(ctx context.Context, servers []netip.AddrPort, host string, unwanted func(netip.Addr) bool) ([]netip.Addr, error) {
	name, err := dnsmessage.NewName(strings.TrimSuffix(host, ".") + ".")
	if err != nil {
		return nil, err
	}
	err = errors.New("no nameserver has another address for it")
	for _, server := range servers {
		asking, cancel := context.WithTimeout(ctx, nameserverTime)
		v6 := make(chan []netip.Addr, 1)
		go func() {
			addresses, _ := query(asking, server, name, dnsmessage.TypeAAAA) // The other query reports for both.
			v6 <- addresses
		}()
		addresses, failure := query(asking, server, name, dnsmessage.TypeA)
		addresses = slices.DeleteFunc(append(addresses, <-v6...), unwanted)
		if cancel(); len(addresses) > 0 {
			return addresses, nil
		}
		if failure != nil {
			err = fmt.Errorf("nameserver %s: %s", server.Addr(), failure.Error())
		}
	}
	return nil, err
}

func query(ctx context.Context, server netip.AddrPort, name dnsmessage.Name, kind dnsmessage.Type) (addresses []netip.Addr, err error) {
	var id [2]byte
	rand.Read(id[:])
	var size dnsmessage.ResourceHeader
	_ = size.SetEDNS0(maxAnswer, dnsmessage.RCodeSuccess, false) // It cannot fail.
	question := dnsmessage.Message{
		Header:      dnsmessage.Header{ID: binary.BigEndian.Uint16(id[:]), RecursionDesired: true},
		Questions:   []dnsmessage.Question{{Name: name, Type: kind, Class: dnsmessage.ClassINET}},
		Additionals: []dnsmessage.Resource{{Header: size, Body: &dnsmessage.OPTResource{}}},
	}
	answer, err := exchangeDNS(ctx, "udp", server, &question)
	if err == nil && answer.Truncated {
		answer, err = exchangeDNS(ctx, "tcp", server, &question)
	}
	for _, record := range answer.Answers { // A recursive server has followed any CNAME.
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			addresses = append(addresses, netip.AddrFrom4(body.A))
		case *dnsmessage.AAAAResource:
			addresses = append(addresses, netip.AddrFrom16(body.AAAA))
		}
	}
	return addresses, err
}

func exchangeDNS(ctx context.Context, network string, server netip.AddrPort, question *dnsmessage.Message) (dnsmessage.Message, error) {
	packet, err := question.Pack()
	if err != nil {
		return dnsmessage.Message{}, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, server.String())
	if err != nil {
		return dnsmessage.Message{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if network == "tcp" {
		packet = append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...)
	}
	_, err = conn.Write(packet)
	for buffer := make([]byte, 1<<16); err == nil; {
		var n int
		if network == "udp" {
			n, err = conn.Read(buffer)
		} else if _, err = io.ReadFull(conn, buffer[:2]); err == nil {
			n, err = io.ReadFull(conn, buffer[:binary.BigEndian.Uint16(buffer)])
		}
		var answer dnsmessage.Message
		// A truncated answer may stop anywhere after its header.
		if whole := answer.Unpack(buffer[:n]) == nil; answer.Response && answer.ID == question.ID && (whole || answer.Truncated) {
			return answer, nil
		}
	}
	return dnsmessage.Message{}, err
}
