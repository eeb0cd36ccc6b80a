package statusmap

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/kubetest"
)

func TestOnARealAPIServer(t *testing.T) {
	c := kubetest.Start(t, kubetest.Options{})
	t.Run("Find", func(t *testing.T) { testFind(t, c) })
	t.Run("EditsAtOnceAreAllKept", func(t *testing.T) {
		ref := Ref{"default", "contended"}
		var writers sync.WaitGroup
		for i := range 5 {
			writers.Go(func() {
				edit(t, c, ref, func(o *corev1.ConfigMap) { metav1.SetMetaDataAnnotation(&o.ObjectMeta, fmt.Sprint("k", i), "v") })
			})
		}
		writers.Wait()
		if object, err := ref.Get(t.Context(), c.Client); err != nil || len(object.Annotations) != 5 {
			t.Error(object, err)
		}
	})
}

func edit(t *testing.T, c *kubetest.Cluster, ref Ref, change func(*corev1.ConfigMap)) {
	if err := ref.Edit(t.Context(), c.Client, func(o *corev1.ConfigMap) error { change(o); return nil }); err != nil {
		t.Error(err)
	}
}

func testFind(t *testing.T, c *kubetest.Cluster) {
	config, err := clientcmd.BuildConfigFromFlags("", c.RoleKubeconfig(t, kubetest.Rule("", "configmaps", "get")))
	if err != nil {
		t.Fatal(err)
	}
	getter := kubernetes.NewForConfigOrDie(config)
	usual, moved, renamed := Ref{"kube-system", "status"}, Ref{"default", "status"}, Ref{"kube-public", "other"}
	sign := func(ref Ref, due time.Duration) {
		edit(t, c, ref, func(o *corev1.ConfigMap) { Sign(o, time.Now().Add(due)) })
	}
	want := func(what string, client kubernetes.Interface, s Search, ref Ref) {
		t.Helper()
		s.Default = usual
		if got, err := Find(t.Context(), client, s); got != ref || err != nil {
			t.Errorf("%s: found %v, want %v; %v", what, got, ref, err)
		}
	}
	want("none", c.Client, Search{}, usual)
	sign(usual, -time.Hour)
	sign(moved, -time.Minute)
	want("the last that ran", c.Client, Search{}, moved)
	want("with no right to list", getter, Search{}, usual)
	want("in the user's own namespace", getter, Search{Home: "default"}, moved)
	edit(t, c, moved, func(o *corev1.ConfigMap) { o.Annotations[UpdatedAnnotation] = time.Now().UTC().Format(TimeLayout) })
	want("not one that another program has taken over", c.Client, Search{}, usual)
	sign(renamed, time.Hour)
	want("the one that runs", c.Client, Search{}, renamed)
	sign(moved, time.Hour)
	if _, err := Find(t.Context(), c.Client, Search{Default: usual}); !errors.As(err, new(Ambiguous)) {
		t.Errorf("with two running: %v", err)
	}
	want("by namespace", c.Client, Search{Given: Ref{Namespace: "kube-public"}}, renamed)
	want("by name", c.Client, Search{Given: Ref{Name: "status"}}, moved)
	want("by both", c.Client, Search{Given: Ref{"a", "b"}}, Ref{"a", "b"})
}
