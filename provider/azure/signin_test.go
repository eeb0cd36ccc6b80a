package azure_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestSigningIn(t *testing.T) {
	t.Parallel()
	file := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "credential")
		must(t, os.WriteFile(path, content, 0o600))
		return path
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, &key.PublicKey, key)
	must(t, err)
	bundle := slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))

	cloud := azuretest.Start(t)
	cloud.AddScaleSet(azuretest.ScaleSet{Name: "pool"})
	list := func(settings azuretest.Settings) error {
		p, err := tryOpen(t, cloud, settings, "0:1:pool")
		must(t, err)
		_, err = p.Groups(t.Context())
		return err
	}
	must(t, list(azuretest.Settings{"aadClientSecret": "", "aadClientCertPath": file(bundle)}))
	must(t, list(azuretest.Settings{"aadClientSecret": "unused", "useWorkloadIdentityExtension": true, "aadFederatedTokenFile": file([]byte("token"))}))
	if err := list(azuretest.Settings{"aadClientSecret": "hush"}); err == nil || strings.Contains(err.Error(), "hush") {
		t.Errorf("with a wrong secret, got %v", err)
	}
}
