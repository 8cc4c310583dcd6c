package wslinks

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestWorkloadsCountWhatArrives(t *testing.T) {
	defer goleak.VerifyNone(t)
	mesh, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	defer mesh.Close()
	links, err := mesh.Open(mesh.Hop, 3)
	if err != nil {
		t.Fatal(err)
	}
	defer links.Close()
	if messages, err := links[0].Stream(50*time.Millisecond, 100); err != nil || messages < 1 || messages > 6 {
		t.Errorf("a paced stream carried %d messages: %v", messages, err)
	}
	if messages, err := links.PingPong(0); err != nil || messages != 6 {
		t.Errorf("one round carried %d messages: %v", messages, err)
	}
}
