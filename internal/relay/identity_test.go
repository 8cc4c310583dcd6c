package relay

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
)

// FuzzIdentity plays lines as the messages of a peer, and checks
// that a hop can take what gets through for none but a certified node.
func FuzzIdentity(f *testing.F) {
	for _, seed := range []string{
		"\x01" + `{"ForwardingNode":"a"}` + "\n\x00data\n\x01" + `{"ForwardingNode":"b"}`,
		"\x00data\n\x01{\n\x01" + `{"NodeID":"a","ForwardingNode":"victim"}`,
		"\x01" + `{"ForwardingNode":"a","forwardingnode":"victim"}`,
		"\x01" + `{"ForwardingNode":"a","UpdateEpoch":"x"}` + "\n\x01" + `{"ForwardingNode":"victim"}`,
		"\x01null",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		who := identity{verified: true, certified: []string{"a", "b"}}
		established := false
		for message := range bytes.SplitSeq(lines, []byte("\n")) {
			var err error
			if who, err = who.afterMessage(message); err != nil {
				return
			}
			node, parsed := hopReads(message)
			switch {
			case !established && parsed != who.claimed:
				t.Fatalf("%q: a claim to the hop: %t, to the relay: %t", message, parsed, who.claimed)
			case parsed && (node != who.node || !slices.Contains(who.certified, node)):
				t.Fatalf("%q: the hop reads %q, the relay %q", message, node, who.node)
			}
			established = who.claimed
		}
	})
}

// hopReads does without package receptor, so that a mistake there shows.
func hopReads(message []byte) (node string, parsed bool) {
	var update struct {
		NodeID, UpdateID, ForwardingNode                string
		UpdateEpoch, UpdateSequence, SuspectedDuplicate uint64
		Connections                                     map[string]float64
	}
	parsed = len(message) > 0 && message[0] == 1 && json.Unmarshal(message[1:], &update) == nil
	return update.ForwardingNode, parsed
}

func TestNodeRules(t *testing.T) {
	rules := nodeRules{allow: []string{"exec-*", "hop"}, deny: []string{"exec-7", "exec-lab*"}}
	for node, want := range map[string]bool{
		"exec-1": true, "exec-70": true, "hop": true, "exec-a/b": true,
		"exec-7": false, "exec-lab/1": false, "Exec-1": false, "hop2": false, "": false,
	} {
		if denial := rules.check(identity{verified: true, claimed: true, node: node}); (denial == nil) != want {
			t.Errorf("%q: got %v", node, denial)
		}
	}
}
