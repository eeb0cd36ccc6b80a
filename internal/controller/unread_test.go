package controller

import (
	"crypto/rand"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubeclient"
	"github.com/davit/davit/internal/kubetest"
)

const bulkyPod = `
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: NS, labels: {app: web}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
spec:
  nodeSelector: {disk: ssd}
  initContainers:
  - {name: setup, image: setup, command: [sh], resources: {requests: {memory: 3Gi}}}
  containers:
  - name: web
    image: web
    env: [{name: LONG, value: TEXT}]
    ports: [{containerPort: 80, hostPort: 80}]
    resources: {requests: {cpu: 2, memory: 1Gi}}
    volumeMounts: [{name: data, mountPath: /data}]
    readinessProbe: {tcpSocket: {port: 80}}
  volumes:
  - {name: settings, configMap: {name: web}}
  - {name: scratch, emptyDir: {}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
`

func TestFeedsLackOnlyWhatIsUnread(t *testing.T) {
	c, k := kubetest.Shared(t, kubetest.Options{}), podsOn("")
	k.namespace = strings.ToLower(rand.Text())
	config := rest.CopyConfig(c.Config)
	config.ContentType = runtime.ContentTypeProtobuf
	config.Wrap(kubeclient.Trim)
	client := kubernetes.NewForConfigOrDie(config)
	var delivered []*corev1.Pod
	f := newFeed(client, k, func(o object, _ bool) { delivered = append(delivered, o.(*corev1.Pod)) })
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	version, err := f.list(t.Context())
	must(err)
	w, err := f.watch(t.Context(), version, 600)
	must(err)
	defer w.Stop()
	c.Apply(t, "apiVersion: v1\nkind: Namespace\nmetadata: {name: '"+k.namespace+"'}")
	c.Apply(t, strings.NewReplacer("NS", "'"+k.namespace+"'", "TEXT", strings.Repeat("x", 100_000)).Replace(bulkyPod))
	for len(delivered) == 0 {
		f.deliver(<-w.ResultChan())
	}
	_, err = f.list(t.Context())
	must(err)
	whole, err := client.CoreV1().Pods(k.namespace).Get(t.Context(), "web", metav1.GetOptions{})
	must(err)
	if len(whole.Spec.Containers[0].Env) != 1 || len(delivered) != 2 {
		t.Fatalf("a plain read has %d variables, and %d pods were delivered", len(whole.Spec.Containers[0].Env), len(delivered))
	}
	for _, format := range []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON} {
		version, listed, err := readVersions(t.Context(), f.request(metav1.ListOptions{}).SetHeader("Accept", format))
		if want := versionNumber(whole.ResourceVersion); err != nil || uint64(version) != want || listed < want {
			t.Errorf("%s: the versions are %d and %d (%v), and the pod's is %d", format, version, listed, err, want)
		}
	}
	for _, pod := range delivered {
		if pod.Size() > 1000 || !reflect.DeepEqual(cluster.NewPod(pod), cluster.NewPod(whole)) || !equality.Semantic.DeepEqual(pod.Status, whole.Status) {
			t.Errorf("delivered %.3000v", pod)
		}
	}
}

func TestUnreadFieldsExist(t *testing.T) {
	for of, names := range unread {
		for _, name := range names {
			if _, ok := of.FieldByName(name); !ok {
				t.Errorf("%v has no field %s", of, name)
			}
		}
	}
}
