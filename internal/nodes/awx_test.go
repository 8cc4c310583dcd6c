package nodes

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// instance is an enabled node of the route "mesh", whose name resolves to some addresses.
func instance(state string, addresses ...string) awx.Node {
	node := awx.Node{Health: awx.Health{State: state, Enabled: true}, Routes: []string{"mesh"}}
	for _, address := range addresses {
		node.Addresses = append(node.Addresses, netip.MustParseAddr(address))
	}
	return node
}

func (g *gateway) read(nodes map[string]awx.Node) {
	g.FollowAWX(&awx.View{Status: awx.Status{ReadAt: time.Now()}, Nodes: nodes})
}

func wantTrouble(t *testing.T, list List, names ...string) {
	t.Helper()
	var got []string
	for _, node := range list.Nodes {
		if node.Trouble {
			got = append(got, node.Name)
		}
	}
	if !slices.Equal(got, names) {
		t.Errorf("%q are in trouble, want %q", got, names)
	}
}

func TestNodesWithIDsAreComparedWithAWX(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t)
		broken, off, elsewhere := instance("unavailable"), instance("unavailable"), instance("ready")
		broken.Errors, off.Enabled, elsewhere.Routes = "detail:\nno such file", false, nil
		for _, id := range []string{"healthy", "broken", "off", "new", "removed"} {
			g.open("192.0.2.1", id)
		}
		g.FollowAWX(&awx.View{Status: awx.Status{Error: "refused"}})
		wantTrouble(t, g.list())

		g.read(map[string]awx.Node{
			"healthy": instance("ready"), "stopped": instance("unavailable"), "new": instance("installed"),
			"broken": broken, "off": off, "off-and-away": off, "elsewhere": elsewhere,
		})
		list := g.want("stopped absent 0/0", "broken connected 1/0", "removed connected 1/0",
			"healthy connected 1/0", "new connected 1/0", "off connected 1/0", "off-and-away absent 0/0")
		wantTrouble(t, list, "stopped", "broken", "removed")
		wantNote(t, list.Nodes[1], "AWX says: detail: no such file")
		if !list.Nodes[2].UnknownToAWX || list.Nodes[2].Expected || list.Counts.UnknownToAWX != 1 || list.Counts.UnavailableInAWX != 1 {
			t.Errorf("got %+v", list)
		}

		time.Sleep(firstContact)
		g.close(proxy.ReasonPeerClosed) // The removed node is stopped, as advised.
		wantTrouble(t, g.list(), "stopped", "broken", "new")

		g.FollowAWX(nil)
		if list := g.list(); list.AWX != nil || len(list.Nodes) != 5 {
			t.Errorf("without AWX: %+v", list)
		}
	})
}

func TestAnotherAWXsNodesAreLeftAlone(t *testing.T) {
	g := newGateway(t)
	g.open("192.0.2.1", "ours")
	g.open("192.0.2.2", "theirs").Route = "other"
	g.FollowAWX(&awx.View{Nodes: map[string]awx.Node{"hop": {}}, Routes: map[string]bool{"mesh": true}})
	wantTrouble(t, g.list(), "ours")
}

func TestPassthroughIsMatchedByAddressOrLeftToAWX(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGateway(t, from("placed", "192.0.2.0/28"), from("placed-away", "198.51.100.1/32"))
		otherHop := instance("ready")
		otherHop.Routes = []string{"other"}
		g.read(map[string]awx.Node{
			"placed": instance("ready", "10.0.0.1"), "placed-away": instance("ready"), "resolved": instance("ready", "::ffff:192.0.2.2"),
			"nat": instance("ready", "10.0.0.2"), "nat-lost": instance("unavailable"), "other-hop": otherHop,
		})
		g.open("192.0.2.1", "")
		g.open("192.0.2.2", "")
		g.want("nat absent 0/0", "nat-lost absent 0/0", "other-hop absent 0/0", "placed-away absent 0/0",
			"placed connected 1/0", "resolved connected 1/0")

		g.open("203.0.113.1", "")
		list := g.want("other-hop absent 0/0", "placed-away absent 0/0", "nat-lost unknown 0/0",
			"203.0.113.1 connected 1/0", "placed connected 1/0", "resolved connected 1/0", "nat unknown 0/0")
		wantTrouble(t, list, "other-hop", "placed-away", "nat-lost")
		wantNote(t, list.Nodes[3], "was removed from AWX")

		// The nameless link is too old to be that of a node which leaves now.
		time.Sleep(time.Minute)
		g.closeAt(1, proxy.ReasonPeerClosed)
		wantTrouble(t, g.list(), "other-hop", "placed-away", "resolved", "nat-lost")
	})
}

func TestLinksThatStandForSeveralNodes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := newGateway(t)
		shared.read(map[string]awx.Node{"a": instance("ready", "192.0.2.1"), "b": instance("unavailable", "192.0.2.1")})
		shared.open("192.0.2.1", "")
		wantTrouble(t, shared.want("b unknown 1/0", "a unknown 1/0"), "b")

		labelled := newGateway(t, from("Berlin", "192.0.2.1/32"))
		labelled.read(map[string]awx.Node{"a": instance("ready", "192.0.2.1")})
		labelled.open("192.0.2.1", "")
		wantTrouble(t, labelled.want("Berlin connected 1/0", "a unknown 0/0"))

		tunnelled := newGateway(t)
		tunnelled.read(map[string]awx.Node{"a": instance("ready"), "b": instance("ready")})
		tunnelled.open("192.0.2.1", "").Site = "site"
		wantTrouble(t, tunnelled.list(), "a", "b", "site")
		tunnelled.live[0].SiteHasNoID = true
		wantTrouble(t, tunnelled.want("site connected 1/0", "a unknown 0/0", "b unknown 0/0"))
		tunnelled.live[0].SiteHasNoID = false
		tunnelled.open("192.0.2.1", "").Site = "site"
		wantTrouble(t, tunnelled.want("site connected 2/0", "a unknown 0/0", "b unknown 0/0"))
	})
}

func TestReplicasMergeOnAWXsLatestWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stale, fresh := newGateway(t), newGateway(t)
		stale.FollowAWX(&awx.View{
			Status: awx.Status{ReadAt: time.Now(), Error: "refused"},
			Nodes:  map[string]awx.Node{"a": instance("ready"), "nat": instance("ready")},
		})
		stale.open("192.0.2.1", "a")
		stale.open("192.0.2.2", "")
		fresh.read(map[string]awx.Node{"a": instance("unavailable"), "nat": instance("ready")})
		fresh.open("192.0.2.3", "removed")
		for _, order := range [][]*gateway{{stale, fresh}, {fresh, stale}} {
			text := append(must.Get(json.Marshal(order[0].list())), must.Get(json.Marshal(order[1].list()))...)
			merged := Merge(must.Get(ReadLists(bytes.NewReader(text))))
			wantRows(t, merged, "a connected 1/0", "removed connected 1/0", "192.0.2.2 connected 1/0", "nat unknown 0/0")
			wantTrouble(t, merged, "a", "removed")
			if merged.AWX.Error != "refused" {
				t.Errorf("one replica's failure is hidden: %+v", merged.AWX)
			}
		}
	})
}
