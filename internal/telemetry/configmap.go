package telemetry

import (
	"context"
	"time"

	"go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
)

const (
	statusKey         = "status"
	updatedAnnotation = "cluster-autoscaler.kubernetes.io/last-updated"
)

// statusWriter keeps the status ConfigMap. It is never deleted, as it carries what davit has learnt.
type statusWriter struct {
	config  Config
	last    status
	failing bool
}

func newStatusWriter(config Config) *statusWriter { return &statusWriter{config: config} }

func (w *statusWriter) client() coreclient.ConfigMapInterface {
	return w.config.Client.CoreV1().ConfigMaps(w.config.Namespace)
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
	// Until there is a plan, what was saved is all that is known.
	if v.Plan == nil || v.Plan.Memory == nil {
		return nil
	}
	return save(v.Plan.Memory.Saved(), object.Annotations)
}
