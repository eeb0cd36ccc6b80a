package cloudcontroller

import (
	"errors"
	"fmt"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/davit/davit/internal/kubeclient"
	"github.com/davit/davit/internal/kubetest"
)

func TestControllersWriteOnlyWithTheLease(t *testing.T) {
	c := kubetest.Start(t, kubetest.Options{})
	for _, accounts := range []bool{false, true} {
		m, err := parsed(t, fmt.Sprintf("--kubeconfig=%s --secure-port=0 --use-service-account-credentials=%v", c.Kubeconfig, accounts))
		must(t, err)
		name := fmt.Sprint("lease-", accounts)
		m.lease = kubeclient.NewLease("kube-system", name, 2*time.Second)
		config, err := m.config()
		must(t, err)
		lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, "kube-system", name, resourcelock.ResourceLockConfig{Identity: "me"}, config.Kubeconfig, time.Hour)
		must(t, err)
		record := resourcelock.LeaderElectionRecord{HolderIdentity: "me", LeaseDurationSeconds: 15}
		must(t, lock.Create(t.Context(), record))
		var client kubernetes.Interface
		write := func() error { return client.CoreV1().Nodes().Delete(t.Context(), "none", metav1.DeleteOptions{}) }
		kubetest.Eventually(t, "the leader's write to reach the API server", func() bool {
			must(t, lock.Update(t.Context(), record))
			client, err = config.ClientBuilder.Client("node-controller")
			return err == nil && apierrors.ReasonForError(write()) != metav1.StatusReasonUnknown
		})
		kubetest.Eventually(t, "the lease to grow old", func() bool { return m.lease.Check() != nil })
		if err := write(); !errors.Is(err, kubeclient.ErrNotLeading) {
			t.Errorf("with accounts %v, a write without the lease gave %v", accounts, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
