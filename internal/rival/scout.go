package rival

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/davit/davit/internal/statusmap"
)

// These are Cluster Autoscaler's defaults.
const (
	StockStatus = "cluster-autoscaler-status"
	StockLease  = "cluster-autoscaler"
)

const (
	// startPatience is the longest that scaling waits for the first search.
	startPatience = 10 * time.Second
	// longestPoll is the longest pause between two reads of a running autoscaler's status.
	longestPoll = 5 * time.Second
	// searchPause is the wait before a search is repeated, and refusalPause that after one was refused.
	searchPause  = 10 * time.Second
	refusalPause = 10 * time.Minute
)

// Scout finds status ConfigMaps, as far as the role allows, and shows them to a tracker. Of all the
// others it reads the metadata once, follows their changes, and keeps nothing.
type Scout struct {
	*Tracker
	Client   kubernetes.Interface
	Metadata metadata.Interface
	Log      *slog.Logger
}

// Reach is which ConfigMaps a role lets davit find.
type Reach string

// The reaches, widest first.
const (
	Everywhere Reach = "in all namespaces"
	ByName     Reach = "in all namespaces, under the name " + StockStatus
	Nearby     Reach = "only in davit's namespace and kube-system"
)

func (r Reach) options() metav1.ListOptions {
	if r == ByName {
		return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", StockStatus).String()}
	}
	return metav1.ListOptions{}
}

// Survey reads each status once. A second read could catch the lease's holder writing, as only a rival does beside a leader.
func (s *Scout) Survey(ctx context.Context) (Reach, error) {
	reach, found, _, err := s.search(ctx)
	s.readAll(ctx, distinct(append(found, s.nearby()...)))
	return reach, err
}

// Start is for a replica that has just begun to lead, and must come before it writes its status. It keeps
// looking until ctx ends. What it returns waits until davit knows enough to act.
func (s *Scout) Start(ctx context.Context) (await func()) {
	s.Begin(time.Now(), s.card.Lease != "" && s.tookOver(ctx))
	polled, searched := make(chan struct{}), make(chan struct{})
	go s.poll(ctx, sync.OnceFunc(func() { close(polled) }))
	go s.follow(ctx, sync.OnceFunc(func() { close(searched) }))
	return func() {
		ctx, cancel := context.WithTimeout(ctx, startPatience)
		defer cancel()
		for _, done := range []chan struct{}{polled, searched} {
			select {
			case <-done:
			case <-ctx.Done():
			}
		}
		_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) { return !s.awaitsGroups(time.Now()), nil })
	}
}

// tookOver reports whether davit's lease has had another holder. If that cannot be told, it is the likelier case.
func (s *Scout) tookOver(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, longestPoll)
	defer cancel()
	lease, err := s.Client.CoordinationV1().Leases(s.self.Status.Namespace).Get(ctx, s.self.Lease, metav1.GetOptions{})
	return err != nil || lease.Spec.LeaseTransitions != nil && *lease.Spec.LeaseTransitions > 0
}

// awaitsGroups reports whether an earlier davit is only just starting, and has yet to name its groups.
func (t *Tracker) awaitsGroups(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.living(now), func(key sourceKey) bool {
		s := t.sources[key]
		return s.card.ID != "" && len(s.groups) == 0 && s.card.before(t.card) && now.Sub(s.card.Since) < startPatience
	})
}

func (s *Scout) nearby() []statusmap.Ref {
	return distinct([]statusmap.Ref{s.self.Status, {Namespace: s.self.Status.Namespace, Name: StockStatus}, {Namespace: metav1.NamespaceSystem, Name: StockStatus}})
}

func distinct(refs []statusmap.Ref) (once []statusmap.Ref) {
	for _, ref := range refs {
		if !slices.Contains(once, ref) {
			once = append(once, ref)
		}
	}
	return once
}

// poll reads the statuses that matter by name, so that no watch need be alive, or allowed, for them.
func (s *Scout) poll(ctx context.Context, done func()) {
	nearby := s.nearby()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		refused := s.readAll(ctx, distinct(slices.Concat(nearby, s.Running(time.Now()))))
		nearby = slices.DeleteFunc(nearby, func(ref statusmap.Ref) bool { return slices.Contains(refused, ref) || s.overwritten(ref) })
		done()
	}, min(s.self.ScanInterval, longestPoll))
}

func (s *Scout) readAll(ctx context.Context, refs []statusmap.Ref) (refused []statusmap.Ref) {
	asked := time.Now()
	for _, ref := range refs {
		object, err := ref.Get(ctx, s.Client)
		switch {
		case err == nil:
			s.See(object, time.Now())
		case apierrors.IsForbidden(err):
			refused = append(refused, ref)
		default:
			s.unreadable(ref, asked, time.Now())
		}
	}
	return refused
}

func (s *Scout) follow(ctx context.Context, done func()) {
	said := Everywhere
	for ctx.Err() == nil {
		reach, found, version, err := s.search(ctx)
		s.readAll(ctx, found)
		done()
		if err == nil && reach != said {
			said = reach
			s.Log.Info("other autoscalers' status ConfigMaps are looked for " + string(reach))
		}
		for err == nil && reach != Nearby && ctx.Err() == nil {
			version, err = s.watch(ctx, reach, version)
		}
		pause := searchPause
		if reach == Nearby || apierrors.IsForbidden(err) {
			pause = refusalPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// search lists as widely as the role allows, and returns the statuses and the version to watch from.
func (s *Scout) search(ctx context.Context) (Reach, []statusmap.Ref, string, error) {
	for _, reach := range []Reach{Everywhere, ByName} {
		if found, version, err := s.list(ctx, reach); !apierrors.IsForbidden(err) {
			return reach, found, version, err
		}
	}
	return Nearby, nil, "", nil
}

func (s *Scout) configMaps() metadata.ResourceInterface {
	return s.Metadata.Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
}

func (s *Scout) list(ctx context.Context, reach Reach) (found []statusmap.Ref, version string, err error) {
	options := reach.options()
	options.Limit = 500
	for {
		page, err := s.configMaps().List(ctx, options)
		if err != nil {
			return found, "", err
		}
		for i := range page.Items {
			found = append(found, s.statusIn(&page.Items[i])...)
		}
		if page.Continue == "" {
			return found, page.ResourceVersion, nil
		}
		options.Continue = page.Continue
	}
}

// watch returns where the next one can go on from.
func (s *Scout) watch(ctx context.Context, reach Reach, version string) (string, error) {
	options := reach.options()
	options.ResourceVersion, options.AllowWatchBookmarks, options.TimeoutSeconds = version, true, new(int64(120))
	rest := time.After(time.Second) // for a server that ends each watch at once
	w, err := s.configMaps().Watch(ctx, options)
	if err != nil {
		return "", err
	}
	defer w.Stop()
	for event := range w.ResultChan() {
		object, ok := event.Object.(*metav1.PartialObjectMetadata)
		if !ok {
			return "", apierrors.FromObject(event.Object)
		}
		version = object.ResourceVersion
		if event.Type != watch.Bookmark {
			s.readAll(ctx, s.statusIn(object))
		}
	}
	<-rest
	return version, nil
}

// statusIn names the object if it may hold another's status.
func (s *Scout) statusIn(object *metav1.PartialObjectMetadata) []statusmap.Ref {
	updated, stamped := object.Annotations[statusmap.UpdatedAnnotation]
	if (stamped || strings.Contains(object.Name, "autoscaler-status")) && !s.wrote(parseTime(updated)) {
		return []statusmap.Ref{{Namespace: object.Namespace, Name: object.Name}}
	}
	return nil
}
