package dryrun

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

var requestParser = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// shadow takes the API server's place for every write.
type shadow struct {
	nodes, services *replica
	report          *report
	// prefix is the path of the server's address, which a proxy may have.
	prefix  string
	writing sync.Mutex
}

func newShadow(server *rest.Config, r *report) (*shadow, error) {
	address, _, err := rest.DefaultServerUrlFor(server)
	if err != nil {
		return nil, err
	}
	return &shadow{
		nodes:    newReplica("Node", func() object { return &corev1.Node{} }),
		services: newReplica("Service", func() object { return &corev1.Service{} }),
		report:   r,
		prefix:   strings.TrimSuffix(address.Path, "/"),
	}, nil
}

// guard returns the only kind of configuration that a dry run makes clients from. Their events go
// to onEvent.
func (s *shadow) guard(server *rest.Config, onEvent func(*corev1.Event)) *rest.Config {
	guarded := rest.CopyConfig(server)
	guarded.ContentType, guarded.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	guarded.QPS = -1 // Little but two lists reaches the server.
	guarded.Wrap(func(next http.RoundTripper) http.RoundTripper { return transport{s, next, onEvent} })
	return guarded
}

// transport sends nothing but GET.
type transport struct {
	*shadow
	next    http.RoundTripper
	onEvent func(*corev1.Event)
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	bare := r.Clone(r.Context())
	bare.URL.Path = strings.TrimPrefix(r.URL.Path, t.prefix)
	target, err := requestParser.NewRequestInfo(bare)
	if err != nil {
		return nil, err
	}
	if r.Method == http.MethodGet && (target.Verb != "get" || t.replicaFor(target) == nil) {
		return t.next.RoundTrip(r)
	}
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	answer, err := t.serve(target, types.PatchType(r.Header.Get("Content-Type")), body)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		return respond(r, int(status.ErrStatus.Code), &status.ErrStatus)
	}
	if err != nil {
		t.report.add(failure, subjectOf(target.Resource, target.Namespace, target.Name), err.Error())
		return nil, err
	}
	return respond(r, http.StatusOK, answer)
}

func (s *shadow) replicaFor(target *request.RequestInfo) *replica {
	if target.APIGroup != corev1.GroupName || target.Name == "" || target.Subresource != "" && target.Subresource != "status" {
		return nil
	}
	return map[string]*replica{"nodes": s.nodes, "services": s.services}[target.Resource]
}

func (t transport) serve(target *request.RequestInfo, patchType types.PatchType, body []byte) (runtime.Object, error) {
	if r := t.replicaFor(target); r != nil {
		return t.apply(r, target, patchType, body)
	}
	if target.Resource != "events" {
		return nil, fmt.Errorf("a dry run cannot follow the request to %s %s", target.Verb, target.Path)
	}
	event := &corev1.Event{}
	if err := json.Unmarshal(body, event); err != nil {
		return nil, err
	}
	t.onEvent(event)
	return event, nil
}

// apply does to a replica what the API server would do to the object, and reports it.
func (s *shadow) apply(r *replica, target *request.RequestInfo, patchType types.PatchType, body []byte) (runtime.Object, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	before := r.find(cache.NewObjectName(target.Namespace, target.Name).String())
	if before == nil {
		return nil, apierrors.NewNotFound(corev1.Resource(target.Resource), target.Name)
	}
	switch target.Verb {
	case "get":
		return before, nil
	case "delete":
		if before.GetDeletionTimestamp() != nil {
			return before, nil
		}
		s.report.add(change, r.subject(before), "delete it")
		doomed := before.DeepCopyObject().(object)
		doomed.SetDeletionTimestamp(new(metav1.Now()))
		return doomed, r.keep(doomed)
	case "patch":
		var err error
		if body, err = patched(before, patchType, body); err != nil {
			return nil, err
		}
	}
	after := r.blank()
	if err := json.Unmarshal(body, after); err != nil {
		return nil, err
	}
	setDefaults(after)
	after.GetObjectKind().SetGroupVersionKind(before.GetObjectKind().GroupVersionKind())
	for _, text := range difference(before, after) {
		s.report.add(change, r.subject(before), text)
	}
	return after, r.keep(after)
}

func patched(o object, patchType types.PatchType, patch []byte) ([]byte, error) {
	original, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	switch patchType {
	case types.StrategicMergePatchType:
		return strategicpatch.StrategicMergePatch(original, patch, o)
	case types.MergePatchType:
		return jsonpatch.MergePatch(original, patch)
	}
	return nil, fmt.Errorf("a dry run cannot follow a patch of type %s", patchType)
}

func respond(r *http.Request, code int, o runtime.Object) (*http.Response, error) {
	body, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	header := http.Header{"Content-Type": {runtime.ContentTypeJSON}}
	return &http.Response{Request: r, StatusCode: code, Header: header, Body: io.NopCloser(bytes.NewReader(body))}, nil
}
