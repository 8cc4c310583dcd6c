package filewatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const missing = "(missing)"

var quick = patience{replaced: 20 * time.Millisecond, written: 40 * time.Millisecond, open: time.Hour, poll: 40 * time.Millisecond}

func write(t *testing.T, path, content string) {
	t.Helper()
	must.Succeed(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o600))
}

func swapLink(t *testing.T, target, link string) {
	t.Helper()
	if err := os.Symlink(target, link+".tmp"); err != nil {
		t.Skipf("no symlinks here: %v", err)
	}
	must.Succeed(t, os.Rename(link+".tmp", link))
}

// run starts w and returns what its first file holds at each report.
func run(t *testing.T, w *Watcher) <-chan string {
	path := w.files[0].path
	reports := make(chan string, 100)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		w.Run(ctx, func() {
			content, err := os.ReadFile(path)
			if err != nil {
				content = []byte(missing)
			}
			reports <- string(content)
		})
	}()
	t.Cleanup(func() {
		cancel()
		<-ended
	})
	return reports
}

func quickWatcher(paths ...string) *Watcher {
	w := New(paths, slog.New(slog.DiscardHandler))
	w.patience = quick
	return w
}

// await returns the reports that came before the wanted one.
func await(t *testing.T, reports <-chan string, want string) (earlier []string) {
	t.Helper()
	for deadline := time.After(30 * time.Second); ; {
		select {
		case got := <-reports:
			if got == want {
				return earlier
			}
			earlier = append(earlier, got)
		case <-deadline:
			t.Fatalf("no report of %q, only of %q", want, earlier)
		}
	}
}

// Each way of saving puts content at dir/conf/file.
var saves = map[string]func(t *testing.T, dir, content string){
	"in place": func(t *testing.T, dir, content string) {
		write(t, filepath.Join(dir, "conf", "file"), content)
	},
	"rename over": func(t *testing.T, dir, content string) {
		write(t, filepath.Join(dir, "conf", "new"), content)
		must.Succeed(t, os.Rename(filepath.Join(dir, "conf", "new"), filepath.Join(dir, "conf", "file")))
	},
	"backup and rewrite": func(t *testing.T, dir, content string) {
		path := filepath.Join(dir, "conf", "file")
		_ = os.Rename(path, path+"~")
		write(t, path, content)
	},
	"ConfigMap": func(t *testing.T, dir, content string) {
		data := filepath.Join(dir, "conf", "..data")
		old, _ := os.Readlink(data)
		write(t, filepath.Join(dir, "conf", ".."+content, "file"), content)
		swapLink(t, ".."+content, data)
		if old == "" {
			swapLink(t, filepath.Join("..data", "file"), filepath.Join(dir, "conf", "file"))
		} else {
			must.Succeed(t, os.RemoveAll(filepath.Join(dir, "conf", old)))
		}
	},
	"target in another folder": func(t *testing.T, dir, content string) {
		write(t, filepath.Join(dir, "elsewhere", "real"), content)
		if os.Mkdir(filepath.Join(dir, "conf"), 0o700) == nil {
			swapLink(t, filepath.Join(dir, "elsewhere", "real"), filepath.Join(dir, "conf", "file"))
		}
	},
	"folder removed and made again": func(t *testing.T, dir, content string) {
		must.Succeed(t, os.RemoveAll(filepath.Join(dir, "conf")))
		write(t, filepath.Join(dir, "conf", "file"), content)
	},
	"folder link swapped": func(t *testing.T, dir, content string) {
		write(t, filepath.Join(dir, content, "file"), content)
		swapLink(t, content, filepath.Join(dir, "conf"))
	},
}

func TestEveryWayOfSavingIsSeenAgainAndAgain(t *testing.T) {
	t.Parallel()
	for name, save := range saves {
		for _, polling := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/polling=%t", name, polling), func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				save(t, dir, "0")
				w := quickWatcher(filepath.Join(dir, "conf", "file"))
				if polling {
					w.openNotifier = func(*notifier) error { return errors.New("none left") }
				}
				reports := run(t, w)
				for _, content := range []string{"11", "222", "3333"} {
					save(t, dir, content)
					await(t, reports, content)
				}
			})
		}
	}
}

func TestRemovalAndReturn(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "file")
	write(t, path, "first")
	reports := run(t, quickWatcher(path))
	must.Succeed(t, os.Remove(path))
	await(t, reports, missing)
	write(t, path, "second")
	await(t, reports, "second")
}

func TestChangeBetweenNewAndRun(t *testing.T) {
	t.Parallel()
	first, second := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")
	write(t, first, "unchanged")
	w := quickWatcher(first, second)
	write(t, second, "new")
	await(t, run(t, w), "unchanged")
}

func TestNeighboursAndReadsAreNoChange(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "file")
	write(t, path, "first")
	reports := run(t, quickWatcher(path))
	for i := range 10 {
		write(t, path+".log", fmt.Sprint(i))
		_, err := os.ReadFile(path)
		must.Succeed(t, err)
		time.Sleep(quick.written / 2)
	}
	write(t, path, "second")
	for _, report := range await(t, reports, "second") {
		if report == "first" {
			t.Error("a change was reported when there was none")
		}
	}
}

func TestSlowWriterIsWaitedFor(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux reports that a writer has closed a file")
	}
	var n notifier
	if err := n.open(); err != nil {
		t.Skipf("no inotify instance to spare: %v", err)
	}
	n.close()
	path := filepath.Join(t.TempDir(), "file")
	w := quickWatcher(path)
	w.patience.written = 500 * time.Millisecond
	reports := run(t, w)
	write(t, path, "old")
	await(t, reports, "old") // The notifier is running now.

	writer, err := os.Create(path)
	must.Succeed(t, err)
	for _, part := range []string{"first half, ", "second half"} {
		_, err = writer.WriteString(part)
		must.Succeed(t, err)
		time.Sleep(2 * w.patience.written)
	}
	must.Succeed(t, writer.Close())
	for _, report := range await(t, reports, "first half, second half") {
		if report == "first half, " {
			t.Error("the half-written file was reported")
		}
	}
}

func TestQuietDependsOnTheKindOfChange(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		save     string
		notified bool
		events   []event
		want     time.Duration
	}{
		"rename":            {"rename over", true, []event{{closed: true}}, time.Hour},
		"found by polling":  {"rename over", false, nil, 2 * time.Hour},
		"written, closed":   {"in place", true, []event{{written: true}, {closed: true}}, 2 * time.Hour},
		"still open":        {"in place", true, []event{{written: true}}, 3 * time.Hour},
		"close may be lost": {"in place", true, []event{{written: true}, {lost: true}}, 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			saves[tc.save](t, dir, "old")
			w := New([]string{filepath.Join(dir, "conf", "file")}, slog.New(slog.DiscardHandler))
			w.patience = patience{replaced: time.Hour, written: 2 * time.Hour, open: 3 * time.Hour}
			saves[tc.save](t, dir, "newer")
			for _, e := range tc.events {
				e.path = w.files[0].target
				w.note(e)
			}
			w.look(tc.notified)
			if got := w.quietLeft().Round(time.Hour); got != tc.want {
				t.Errorf("waits %v, want %v", got, tc.want)
			}
		})
	}
}
