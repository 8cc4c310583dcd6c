package kube

import (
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

// eventJobs makes an Event of each notice, up to an object's share.
func eventJobs(notices []notice) (jobs []job) {
	counts := map[reference]int{}
	for _, n := range notices {
		counts[n.about]++
		if counts[n.about] <= maxNoticesPerObject {
			jobs = append(jobs, n)
		}
	}
	return jobs
}

// logNew logs the Warnings that are not in the last set, and returns the next.
func logNew(logger *slog.Logger, warnings []job, last map[job]bool) map[job]bool {
	next := make(map[job]bool, len(warnings))
	for _, warning := range warnings {
		next[warning] = true
		if n, ok := warning.(notice); ok && !last[n] {
			logger.Warn("kubernetes object needs attention", "object", n.about.String(), "cause", n.reason, "detail", n.message)
		}
	}
	return next
}

type event struct {
	header
	About    reference         `json:"involvedObject"`
	Type     string            `json:"type"`
	Reason   string            `json:"reason"`
	Message  string            `json:"message"`
	Source   map[string]string `json:"source"`
	Reporter string            `json:"reportingComponent"`
	Count    int               `json:"count"`
	First    string            `json:"firstTimestamp"`
	Last     string            `json:"lastTimestamp"`
}

func (n notice) namespace() string { return n.about.Namespace }

func (n notice) send(ctx context.Context, c *client) error {
	now := time.Now().UTC().Format(time.RFC3339)
	e := event{
		About: n.about, Type: "Warning", Reason: n.reason, Message: n.message,
		Source: map[string]string{"component": component}, Reporter: component, Count: 1, First: now, Last: now,
	}
	if n.reason == reasonAccepted {
		e.Type = "Normal"
	}
	e.APIVersion, e.Kind, e.Name = "v1", "Event", eventName(n)
	body, _ := json.Marshal(e) // It holds only text and numbers.
	events := "/api/v1/namespaces/" + n.about.Namespace + "/events"
	err := c.raw.Post().AbsPath(events).SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return c.raw.Patch(types.MergePatchType).AbsPath(events, e.Name).
		Body(fmt.Appendf(nil, `{"lastTimestamp": %q}`, now)).Do(ctx).Error()
}

// eventName depends on the notice alone, so that replicas and restarts share one Event.
func eventName(n notice) string {
	sum := sha256.Sum256([]byte(n.about.UID + "\n" + n.reason + "\n" + n.message))
	return fmt.Sprintf("%s.%x", strings.TrimRight(fmt.Sprintf("%.200s", n.about.Name), ".-"), sum[:8])
}
