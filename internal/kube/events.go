package kube

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// eventRefresh keeps the Event of a lasting problem from expiring, which
	// by default it does after an hour.
	eventRefresh = 30 * time.Minute
	// maxNoticesPerObject keeps one object from crowding out the others' Events.
	maxNoticesPerObject = 10
)

// The types of Event.
const (
	eventWarning = "Warning"
	eventNormal  = "Normal"
)

// eventWriter makes an Event of each notice. A Warning is also logged once,
// and its Event is kept from expiring.
type eventWriter struct {
	*writer[notice]
	client    *client
	eventType string
	// logged belongs to the caller of set, and written to run.
	logged  map[notice]bool
	written map[notice]time.Time
}

func newEventWriter(c *client, logger *slog.Logger, eventType string) *eventWriter {
	return &eventWriter{writer: newWriter[notice](logger, "cannot write kubernetes Events; retrying"), client: c, eventType: eventType}
}

func (w *eventWriter) set(notices []notice) {
	var kept []notice
	logged, counts := map[notice]bool{}, map[reference]int{}
	for _, n := range notices {
		counts[n.about]++
		if counts[n.about] > maxNoticesPerObject {
			continue
		}
		if !w.logged[n] && w.eventType == eventWarning {
			w.logger.Warn("kubernetes object needs attention", "object", n.about.String(), "cause", n.reason, "detail", n.message)
		}
		logged[n] = true
		kept = append(kept, n)
	}
	w.logged = logged
	w.replace(kept)
}

func (w *eventWriter) pass(ctx context.Context, notices []notice) (failure error) {
	written := make(map[notice]time.Time, len(notices))
	refused := map[string]bool{}
	for _, n := range notices {
		when, done := w.written[n]
		expiring := w.eventType == eventWarning && time.Since(when) >= eventRefresh
		if done && !expiring {
			written[n] = when
		} else if !refused[n.about.Namespace] {
			err := w.write(ctx, func(ctx context.Context) error { return w.record(ctx, n) })
			if err == nil {
				written[n] = time.Now()
			}
			refused[n.about.Namespace] = err != nil && !apierrors.IsInvalid(err)
			failure = cmp.Or(failure, err)
		}
	}
	w.written = written
	return failure
}

type event struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	About   reference `json:"involvedObject"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Source  struct {
		Component string `json:"component"`
	} `json:"source"`
	Reporter string `json:"reportingComponent"`
	Count    int    `json:"count"`
	First    string `json:"firstTimestamp"`
	Last     string `json:"lastTimestamp"`
}

func (w *eventWriter) record(ctx context.Context, n notice) error {
	now := time.Now().UTC().Format(time.RFC3339)
	e := event{
		APIVersion: "v1", Kind: "Event", About: n.about, Type: w.eventType, Reason: n.reason, Message: n.message,
		Reporter: component, Count: 1, First: now, Last: now,
	}
	e.Metadata.Name = eventName(n)
	e.Source.Component = component
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	events := "/api/v1/namespaces/" + n.about.Namespace + "/events"
	err = w.client.raw.Post().AbsPath(events).SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return w.client.raw.Patch(types.MergePatchType).AbsPath(events, e.Metadata.Name).
		Body(fmt.Appendf(nil, `{"lastTimestamp": %q}`, now)).Do(ctx).Error()
}

// eventName depends on the notice alone, so that replicas and restarts share one Event.
func eventName(n notice) string {
	sum := sha256.Sum256([]byte(n.about.UID + "\n" + n.reason + "\n" + n.message))
	return fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", n.about.Name), ".-"), sum[:8])
}
