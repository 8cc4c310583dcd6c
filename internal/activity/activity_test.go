package activity

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// These were recorded from Receptor 1.4.9, as bytes up/down in each second.
const (
	uploadAt256k = "0/253 0/253 4535/30869 2397/30800 2154/30800 2089/32200 2263/30800 2067/32200 2252/30800 2260/32200 2161/30800 1991/32200 3807/15229 387538/12177 156329/6382 0/196 0/0 0/0 0/0 0/0 0/0"
	uploadAt64k  = "0/253 0/253 2955/7184 558/8400 464/7000 558/8400 736/8400 830/7000 558/8400 735/8400 464/8400 558/7000 565/8400 475/8400 474/7000 569/8400 2968/4979"
	silentJob    = "0/253 0/0 5566/6257 237/196 237/196 425/1353 237/197 237/197 237/197 237/197 237/197 237/197 237/197 425/1354 237/197"
	silentOnTCP  = "0/0 0/0 5321/5834 209/1003 369/313 209/153 209/153 209/153 209/153 209/153 209/153 209/153 209/153 209/1005 370/314"
)

type link struct {
	Meter
	moved Bytes
	// witnessed is how much of the next second's bytes other links show to be updates.
	witnessed uint64
}

// second returns the first letter of the activity, just before the next sample.
func (l *link) second(up, down int) string {
	l.moved.Up, l.moved.Down = l.moved.Up+uint64(up), l.moved.Down+uint64(down)
	defer l.Sample(l.moved, l.witnessed)
	return l.Activity(l.moved, l.witnessed)[:1]
}

// updates is what an idle node is sent in a second: a quarter of them in one burst.
func updates(nodes, second int) int {
	if second%10 == 0 {
		return nodes * 75
	}
	return nodes * 18
}

// replay returns a letter for each second of a trace.
func replay(t *testing.T, nodes int, trace string) (got string) {
	var l link
	for s := range 40 {
		l.second(0, updates(nodes, s))
	}
	for s, field := range strings.Fields(trace) {
		var up, down int
		if _, err := fmt.Sscanf(field, "%d/%d", &up, &down); err != nil {
			t.Fatal(err)
		}
		got += l.second(up, down+updates(nodes, s))
	}
	return got
}

func TestAStalledUploadIsToldFromAFinishedOne(t *testing.T) {
	const upload = "3090/33020 922/32000 1194/32000 1215/32000 "
	quiet := func(seconds int) string { return strings.Repeat("0/0 ", seconds) }
	// The first four were recorded, but for the length of their uploads.
	for name, c := range map[string]struct {
		trace       string
		least, most int // seconds for which it is a transfer
	}{
		"the control node stalls": {upload + "389/5515 186/0 0/0 0/192 0/0 0/0 186/0 0/0 0/0 1269/32013 1280/31358", 15, 15},
		"the node stalls":         {upload + "0/32000 0/32000 0/32000 0/18332 0/2504 0/0 0/1627 0/0 0/0 2385/32096", 14, 14},
		"a short job follows":     {upload + "2850/15995 2548/3661 210/392 0/0 204/1434 0/0 0/0 0/192 0/0 0/0", 6, 10},
		"a silent job follows":    {upload + "2773/9524 " + strings.Repeat("253/197 ", 9), 5, 9},
		"an update in the stall":  {upload + "389/5515 204/1434 " + quiet(13), 19, 19},
		"a stall past a buffer":   {"5500/200000 1100/0 1100/0 " + quiet(15), 18, 18},
		"it never goes on":        {upload + quiet(30), 22, 25},
		"a stream both ways":      {"50000/90000 50000/90000 50000/90000 " + quiet(10), 3, 7},
		"a new link":              {"2100/5100 " + quiet(10), 0, 4},
	} {
		for _, nodes := range []int{3, 43, 1000} {
			got := replay(t, nodes, c.trace)
			rest := strings.TrimLeft(got, "t")
			if held := len(got) - len(rest); held < c.least || held > c.most || strings.Contains(rest, "t") {
				t.Errorf("among %d nodes, %s: it is %s", nodes, name, got)
			}
		}
	}
}

func TestRecordedLinksInMeshesOfAnySize(t *testing.T) {
	for trace, want := range map[string]string{
		uploadAt256k: "iitttttttttttttttttii",
		uploadAt64k:  "iittttttttttttttt",
		silentJob:    "iitttjjjjjjjjjj",
		silentOnTCP:  "iittttjjjjjjjjj",
	} {
		for _, nodes := range []int{3, 43, 1000} {
			if trace == uploadAt64k && nodes == 1000 {
				continue // The updates alone would not fit.
			}
			if got := replay(t, nodes, trace); got != want {
				t.Errorf("among %d nodes, %.30s... is\n%s, want\n%s", nodes, trace, got, want)
			}
		}
	}
}

func TestSteadyLinks(t *testing.T) {
	idle := func(s int) int { return 193*oneIn(10, s) + 257*oneIn(60, s) }
	for name, c := range map[string]struct {
		up, down func(second int) int
		want     string
	}{
		"idle among 3":                 {idle, func(s int) int { return 400 * oneIn(10, s) }, "i"},
		"idle among 1,000":             {idle, func(s int) int { return updates(1000, s) }, "i"},
		"idle, all updates in a burst": {idle, func(s int) int { return 250_000 * oneIn(10, s) }, "i"},
		"forwards for 4 in step":       {func(s int) int { return 5 * idle(s) }, func(s int) int { return updates(1000, s) }, "i"},
		"forwards for 9 in turn":       {func(int) int { return 193 }, func(s int) int { return updates(1000, s) }, "i"},
		"a job among 1,000":            {func(s int) int { return 251 + idle(s) }, func(s int) int { return 200 + updates(1000, s) }, "j"},
		"twenty jobs":                  {func(s int) int { return 20*251 + idle(s) }, func(s int) int { return 20*200 + updates(3, s) }, "j"},
		"an upload among 1,000":        {func(int) int { return 600 }, func(s int) int { return 32_000 + updates(1000, s) }, "t"},
		"a control node's upload":      {func(int) int { return 32_000 }, func(s int) int { return 2100 + updates(1000, s) }, "t"},
		"bulk with no answer":          {func(int) int { return 0 }, func(int) int { return 3 << 30 }, "t"},
	} {
		var l link
		l.second(2100, 5100) // The link's own handshake.
		for s := 1; s < 200; s++ {
			if got := l.second(c.up(s), c.down(s)); s > 10 && got != c.want {
				t.Errorf("%s: after %d s it is %q, want %q", name, s, got, c.want)
				break
			}
		}
	}
}

func TestBusyLinksAreJobsWhenOthersShowTheUpdates(t *testing.T) {
	for name, own := range map[string][2]int{"twenty jobs": {20 * 335, 20 * 205}, "two lines a second": {2740, 385}, "32 KiB/s": {35_500, 1100}} {
		for _, nodes := range []int{43, 1000} {
			var l link
			l.second(2100, 5100)
			for s := 1; s < 200; s++ {
				l.witnessed = uint64(updates(nodes, s))
				if got := l.second(own[0], own[1]+updates(nodes, s)); s > 10 && got != "j" {
					t.Fatalf("among %d nodes, %s is %q after %d s", nodes, name, got, s)
				}
			}
		}
	}
}

func TestPollsThatAllMissASampleAreNoOpening(t *testing.T) {
	var l link
	for s := 1; s < 200; s++ {
		jobs := 20 * (1 - oneIn(11, s)) // They began together, 100 ms away.
		if got := l.second(jobs*335, jobs*205); s > 10 && got != "j" {
			t.Fatalf("after %d s it is %q", s, got)
		}
	}
}

func TestJobsThatPollInStepDoNotKeepANewLinkTransferring(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, jobs := range []int{10, 15, 20, 30} {
		for _, period := range []int{1050, 1150, 1200, 1300} { // in ms: a second, and the round trip
			var polls [120]int
			first := random.IntN(1000)
			for range jobs {
				for at := first + random.IntN(100); at < 1000*len(polls); at += period {
					polls[at/1000]++
				}
			}
			var l link
			got := ""
			for _, n := range polls {
				got += l.second(n*335, n*205)
			}
			if strings.Contains(got, strings.Repeat("t", 40)) {
				t.Errorf("%d jobs every %d ms are %s", jobs, period, got)
			}
		}
	}
}

func TestAnOpeningJustAfterAnUploadIsHeldLikeAnyOther(t *testing.T) {
	const upload, opening = "0/0 3090/33020 5776/250725 7128/240389 6853/239937 6306/216694 ", "5582/3478 0/0 0/0 0/0 0/0"
	alone := strings.TrimPrefix(replay(t, 3, "0/0 "+opening), "i")
	got := replay(t, 3, upload+opening)[len(strings.Fields(upload)):]
	if strings.Count(got, "t") < strings.Count(alone, "t") || !strings.HasPrefix(alone, "ttt") {
		t.Errorf("it is %s after an upload, and %s alone", got, alone)
	}
}

func oneIn(period, second int) int {
	if second%period == 0 {
		return 1
	}
	return 0
}

func TestANodeThatForwardsForManyIsSeldomTransferringAndItsUploadAlwaysIs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var forwarded [10]int
	for range 50 {
		forwarded[random.IntN(10)] += 193
	}
	var l link
	for s := range 30 {
		l.second(0, updates(1000, s))
	}
	quiet := 0
	for s := range 100 {
		if l.second(forwarded[s%10], updates(1000, s)) != "t" {
			quiet++
		}
	}
	if quiet < 90 {
		t.Errorf("it was quiet for %d s of 100", quiet)
	}
	l.second(5500, 6000+updates(1000, 1))
	for s := range 300 {
		if got := l.second(2100+forwarded[s%10], 32_000+updates(1000, s)); got != "t" {
			t.Fatalf("after %d s its upload is %q", s, got)
		}
	}
}

func TestAQueueShowsATransferThatIsStalledOrHeldBack(t *testing.T) {
	for name, c := range map[string]struct {
		first, down, queued int
		want                string
	}{
		"a stalled upload":               {6000, 0, 3000, "t"},
		"a slow reader":                  {0, 20_000, 200_000, "t"},
		"updates in flight on long path": {6000, 23_000, 7000, "i"},
		"a dark path under an idle link": {0, 0, 3000, "i"},
	} {
		var l link
		l.second(c.first, max(c.first, c.queued))
		got := ""
		for range 20 {
			if l.WantsQueue() {
				l.Queued(l.moved, c.queued)
			}
			got = l.second(0, c.down)
		}
		if got != c.want {
			t.Errorf("%s is %q, want %q", name, got, c.want)
		}
	}
}

func TestRatesSilenceAndResuming(t *testing.T) {
	var l link
	for range 6 {
		l.second(0, 1000)
	}
	if up, down := l.Silence(l.moved); l.Rates() != (Bytes{0, 1000}) || up != 6*time.Second || down != 0 {
		t.Errorf("the rates are %v, and the silences %s and %s", l.Rates(), up, down)
	}
	for was, want := range map[string]string{Idle: Idle, Job: Job, Transfer: Transfer, "": Transfer} {
		if m := Resume(Bytes{1 << 40, 1 << 40}, was, Saved{}); m.Activity(Bytes{1 << 40, 1 << 40}, 0) != want {
			t.Errorf("%q did not resume as %q", was, want)
		}
	}
}

func TestAnUploadOutlastsAnUpgradeAndNoLonger(t *testing.T) {
	for name, sampled := range map[string]bool{"that has been sampled": true, "that has only just begun": false} {
		var l link
		for range 40 {
			l.second(2*335, 2*205) // Two jobs run beside it.
		}
		l.moved.Up, l.moved.Down = l.moved.Up+5500, l.moved.Down+500_000
		if sampled {
			l.Sample(l.moved, 0)
		}
		l.Meter = Resume(l.moved, l.Activity(l.moved, 0), l.Save(l.moved, 0))
		got := ""
		for range 15 { // It waits in a buffer nearer the node.
			got += l.second(2100+2*335, 2*205)
		}
		for range 6 {
			got += l.second(2*335, 2*205)
		}
		if !strings.HasPrefix(got, strings.Repeat("t", 15)) || !strings.HasSuffix(got, "j") {
			t.Errorf("an upload %s is %s", name, got)
		}
	}
}

func TestAnUploadThatWaitsInABufferNearerTheNodeLastsUntilItIsAcknowledged(t *testing.T) {
	for _, nodes := range []int{3, 1000} {
		for jobs, want := range map[int]string{0: "i", 5: "j"} {
			var l link
			for s := range 40 {
				l.second(0, updates(nodes, s))
			}
			l.second(5500, 2<<20)
			for s := range 64 {
				if got := l.second(2100, updates(nodes, s)); got != "t" {
					t.Fatalf("among %d nodes, after %d s it is %q", nodes, s, got)
				}
			}
			got := ""
			for range max(stallSamples+2-5*jobs, 6) { // With nothing after it, the upload has stalled.
				got = l.second(jobs*251, jobs*200+int(l.usualDown))
			}
			if got != want {
				t.Errorf("among %d nodes and with %d jobs, it is then %q", nodes, jobs, got)
			}
		}
	}
}
