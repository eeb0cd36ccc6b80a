package main

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

const putsPerTransaction = 500

// preloader writes objects straight into etcd, which is far quicker than going through the API server.
type preloader struct {
	t       *session
	url     string
	encoder runtime.Encoder
	pending etcdTransaction
}

// etcdTransaction is a request to etcd's JSON gateway.
type etcdTransaction struct {
	Success []etcdOperation `json:"success"`
}

type etcdOperation struct {
	Put etcdPut `json:"requestPut"`
}

type etcdPut struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

type apiObject interface {
	runtime.Object
	metav1.Object
}

func newPreloader(t *session, etcdURL string) *preloader {
	return &preloader{t: t, url: etcdURL, encoder: protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)}
}

// put stores an object as an hour old, in the API server's folder for its kind.
func (p *preloader) put(folder string, object apiObject) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	p.t.check(err)
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	object.SetUID(uuid.NewUUID())
	object.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-time.Hour)))
	value, err := runtime.Encode(p.encoder, object)
	p.t.check(err)
	key := path.Join("/registry", folder, object.GetNamespace(), object.GetName())
	p.pending.Success = append(p.pending.Success, etcdOperation{etcdPut{Key: []byte(key), Value: value}})
	if len(p.pending.Success) == putsPerTransaction {
		p.flush()
	}
}

func (p *preloader) flush() {
	body, err := json.Marshal(p.pending)
	p.t.check(err)
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodPost, p.url+"/v3/kv/txn", bytes.NewReader(body))
	p.t.check(err)
	response, err := http.DefaultClient.Do(request)
	p.t.check(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	p.t.check(err)
	if response.StatusCode != http.StatusOK {
		p.t.Fatalf("etcd: %s", answer)
	}
	p.pending = etcdTransaction{}
}
