package telemetry

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/davit/davit/internal/fleet"
)

const (
	statusKey         = "status"
	updatedAnnotation = "cluster-autoscaler.kubernetes.io/last-updated"
	// backoffAnnotation carries the groups' backoffs from one leader to the next.
	backoffAnnotation = "davit.dev/backoffs"
	backoffVersion    = 1
	// maxSavedBytes keeps the annotation well under the API's limit of 256 KiB.
	maxSavedBytes = 128 << 10
)

type savedBackoffs struct {
	Version int                      `json:"version"`
	Groups  map[string]fleet.Backoff `json:"groups"`
}

// statusWriter keeps the status ConfigMap. It is never deleted, as it carries the backoffs.
type statusWriter struct {
	config  Config
	last    status
	failing bool
}

func newStatusWriter(config Config) *statusWriter { return &statusWriter{config: config} }

func (w *statusWriter) client() coreclient.ConfigMapInterface {
	return w.config.Client.CoreV1().ConfigMaps(w.config.Namespace)
}

// SavedBackoffs returns those that the controller has left in its status ConfigMap.
func SavedBackoffs(ctx context.Context, config Config) map[string]fleet.Backoff {
	return newStatusWriter(config).restore(ctx)
}

// restore reads the saved backoffs. Without them a failing group is merely tried once more.
func (w *statusWriter) restore(ctx context.Context) (backoffs map[string]fleet.Backoff) {
	object, err := w.client().Get(ctx, w.config.StatusName, metav1.GetOptions{})
	if err == nil {
		backoffs, err = decodeBackoffs(object.Annotations[backoffAnnotation], w.config.Plan.Fleet.Health.MaxBackoff, time.Now())
	}
	if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		w.config.Log.Warn("starting with no record of earlier backoffs", "configMap", w.config.StatusName, "err", err)
	}
	return backoffs
}

// decodeBackoffs trusts no entry to close a group for longer than the flags now allow.
func decodeBackoffs(text string, longest time.Duration, now time.Time) (map[string]fleet.Backoff, error) {
	if text == "" {
		return nil, nil
	}
	var saved savedBackoffs
	if err := json.Unmarshal([]byte(text), &saved); err != nil {
		return nil, fmt.Errorf("annotation %s: %w", backoffAnnotation, err)
	}
	if saved.Version != backoffVersion {
		return nil, fmt.Errorf("annotation %s has version %d, not %d", backoffAnnotation, saved.Version, backoffVersion)
	}
	for group, b := range saved.Groups {
		if b.Failed.After(now) {
			b.Failed = now
		}
		if limit := b.Failed.Add(longest); b.Until.After(limit) {
			b.Until = limit
		}
		b.Length = min(max(b.Length, 0), longest)
		saved.Groups[group] = b
	}
	return saved.Groups, nil
}

func encodeBackoffs(backoffs map[string]fleet.Backoff) (string, error) {
	saved := savedBackoffs{Version: backoffVersion, Groups: map[string]fleet.Backoff{}}
	latestFirst := slices.SortedFunc(maps.Keys(backoffs), func(a, b string) int { return backoffs[b].Until.Compare(backoffs[a].Until) })
	size := 0
	for _, group := range latestFirst {
		b := backoffs[group]
		b.Message = clip(b.Message, maxBackoffMessage)
		entry, err := json.Marshal(map[string]fleet.Backoff{group: b})
		if err != nil {
			return "", err
		}
		size += len(entry)
		if size > maxSavedBytes {
			break
		}
		saved.Groups[group] = b
	}
	text, err := json.Marshal(saved)
	return string(text), err
}

// publish writes the status at the start, after the first plan, then at most once a scan
// interval, and a last time when stopping.
func (w *statusWriter) publish(ctx context.Context, stopping, changed <-chan struct{}, latest func() *view) {
	for {
		v := latest()
		w.report(ctx, v)
		rest := w.config.ScanInterval
		if v.Plan == nil {
			rest = min(rest, time.Second)
		}
		select {
		case <-time.After(rest):
			select {
			case <-changed:
				continue
			case <-stopping:
			}
		case <-stopping:
		}
		w.report(ctx, latest())
		return
	}
}

func (w *statusWriter) report(ctx context.Context, v *view) {
	w.last = newStatus(v, w.last, time.Now())
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return w.write(ctx, v) })
	if err != nil && !w.failing {
		w.config.Log.Warn("cannot write the status ConfigMap", "configMap", w.config.StatusName, "err", err)
	}
	w.failing = err != nil
}

// write keeps whatever else the ConfigMap holds. Cluster Autoscaler's role cannot patch it.
func (w *statusWriter) write(ctx context.Context, v *view) error {
	object, err := w.client().Get(ctx, w.config.StatusName, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		object = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: w.config.StatusName}}
	} else if err != nil {
		return err
	}
	if err := w.fill(object, v); err != nil {
		return err
	}
	if missing {
		_, err = w.client().Create(ctx, object, metav1.CreateOptions{})
	} else {
		_, err = w.client().Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}

func (w *statusWriter) fill(object *corev1.ConfigMap, v *view) error {
	text, err := yaml.Marshal(w.last)
	if err != nil {
		return err
	}
	if object.Data == nil {
		object.Data = map[string]string{}
	}
	object.Data[statusKey] = string(text)
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, updatedAnnotation, w.last.Time)
	// Until there is a plan, the saved backoffs are the only ones known.
	if v.Plan != nil && v.Plan.Memory != nil {
		object.Annotations[backoffAnnotation], err = encodeBackoffs(v.Plan.Memory.Backoffs)
	}
	return err
}
