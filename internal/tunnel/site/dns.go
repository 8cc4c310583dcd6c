package site

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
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

// systemResolvers reads resolv.conf. systemd-resolved's stub answers from the
// hosts file too, so the servers behind it follow.
func systemResolvers() (configs []*dns.ClientConfig) {
	for _, file := range []string{"/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"} {
		if config, err := dns.ClientConfigFromFile(file); err == nil {
			configs = append(configs, config)
		}
	}
	return configs
}

// lookUpInDNS returns the addresses that are wanted, from the first server that has
// any for the host, as it is or in one of the search domains.
func lookUpInDNS(ctx context.Context, configs []*dns.ClientConfig, host string, unwanted func(netip.Addr) bool) ([]netip.Addr, error) {
	err := errors.New("no nameserver has another address for it")
	for _, config := range configs {
		for _, server := range config.Servers {
			for _, name := range config.NameList(host) {
				addresses, failure := askForAddresses(ctx, net.JoinHostPort(server, config.Port), name)
				addresses = slices.DeleteFunc(addresses, unwanted)
				if len(addresses) > 0 {
					return addresses, nil
				}
				if failure != nil {
					err = fmt.Errorf("nameserver %s: %s", server, failure.Error())
					break
				}
			}
		}
	}
	return nil, err
}

func askForAddresses(ctx context.Context, server, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, nameserverTime)
	defer cancel()
	v6 := make(chan []netip.Addr, 1)
	go func() {
		addresses, _ := query(ctx, server, name, dns.TypeAAAA) // The other query reports for both.
		v6 <- addresses
	}()
	addresses, err := query(ctx, server, name, dns.TypeA)
	return append(addresses, <-v6...), err
}

func query(ctx context.Context, server, name string, kind uint16) (addresses []netip.Addr, err error) {
	question := new(dns.Msg).SetQuestion(name, kind).SetEdns0(maxAnswer, false)
	answer, err := exchangeDNS(ctx, "udp", server, question)
	if err == nil && answer.Truncated {
		answer, err = exchangeDNS(ctx, "tcp", server, question)
	}
	if err != nil {
		return nil, err
	}
	for _, record := range answer.Answer { // A recursive server has followed any CNAME.
		var ip net.IP
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if address, ok := netip.AddrFromSlice(ip); ok {
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses, nil
}

// exchangeDNS is the library's Exchange, but ends with ctx, and waits past a stray packet.
func exchangeDNS(ctx context.Context, network, server string, question *dns.Msg) (*dns.Msg, error) {
	conn, err := (&dns.Client{Net: network, UDPSize: maxAnswer}).DialContext(ctx, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	err = conn.WriteMsg(question)
	for err == nil || errors.As(err, new(*dns.Error)) && ctx.Err() == nil {
		var answer *dns.Msg
		answer, err = conn.ReadMsg()
		// A truncated answer may stop anywhere after its header.
		if answer != nil && answer.Id == question.Id && (err == nil || answer.Truncated) {
			return answer, nil
		}
	}
	return nil, err
}
