package kubeclient

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

const watchType = runtime.ContentTypeProtobuf + ";stream=watch"

var withoutArgs = NewCuts(map[reflect.Type][]string{reflect.TypeFor[corev1.Container](): {"Args"}}, &corev1.Pod{})

func podWith(args ...string) *corev1.Pod {
	return &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Args: args, WorkingDir: "/"}, {Name: "b", Args: args}}, Priority: new(int32(-1))}}
}

func encoded(t *testing.T, o runtime.Object) []byte {
	data, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), o)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func events(t *testing.T, objects ...runtime.Object) []byte {
	var stream bytes.Buffer
	for _, o := range objects {
		event, _ := (&metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: encoded(t, o)}}).Marshal()
		_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(&stream).Write(event)
	}
	return stream.Bytes()
}

func trimmed(t *testing.T, contentType string, body io.Reader) ([]byte, error) {
	server := wrapper{roundTrip: func(*http.Request) (*http.Response, error) {
		return &http.Response{Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(iotest.OneByteReader(body))}, nil
	}}
	response, err := Trim(server).RoundTrip(new(http.Request).WithContext(WithCuts(t.Context(), withoutArgs)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func TestTrim(t *testing.T) {
	long := podWith("short", strings.Repeat("long", 5000))
	list := func(pod *corev1.Pod) []byte {
		return encoded(t, &corev1.PodList{TypeMeta: metav1.TypeMeta{Kind: "PodList"}, ListMeta: metav1.ListMeta{Continue: "next"}, Items: []corev1.Pod{*pod, *pod}})
	}
	// This text is in the place of a pod's spec, and parses as one.
	spec, _ := long.Spec.Marshal()
	status := &metav1.Status{TypeMeta: metav1.TypeMeta{Kind: "Status"}, Status: string(spec)}
	for name, c := range map[string]struct {
		contentType string
		sent, want  []byte
	}{
		"a list":          {runtime.ContentTypeProtobuf, list(long), list(podWith())},
		"a watch":         {watchType, events(t, long, status, long), events(t, podWith(), status, podWith())},
		"a refusal":       {runtime.ContentTypeProtobuf, encoded(t, status), encoded(t, status)},
		"a broken list":   {runtime.ContentTypeProtobuf, list(long)[:500], list(long)[:500]},
		"another format":  {runtime.ContentTypeJSON, list(long), list(long)},
		"an absurd event": {watchType, []byte("\xff\xff\xff\xffx"), []byte("\xff\xff\xff\xffx")},
	} {
		if got, err := trimmed(t, c.contentType, bytes.NewReader(c.sent)); err != nil || !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %.200q and %v, want %.200q", name, got, err, c.want)
		}
	}
}

func TestTrimKeepsAnAnswerThatBreaksOffBroken(t *testing.T) {
	reset := errors.New("reset")
	for contentType, whole := range map[string][]byte{runtime.ContentTypeProtobuf: encoded(t, podWith("x")), watchType: events(t, podWith("x"))} {
		for size := range whole {
			got, err := trimmed(t, contentType, io.MultiReader(bytes.NewReader(whole[:size]), iotest.ErrReader(reset)))
			if !errors.Is(err, reset) || !bytes.Equal(got, whole[:size]) {
				t.Fatalf("%s, after %d bytes: got %q and %v", contentType, size, got, err)
			}
		}
	}
}
