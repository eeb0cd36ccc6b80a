package kubetest

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

// Options say what runs beside etcd and the API server.
type Options struct {
	// Scheduler starts kube-scheduler, or the program at SchedulerPath if that is set.
	Scheduler     bool
	SchedulerPath string
	// Controllers, if any, are run by kube-controller-manager; see [WorkloadControllers].
	Controllers []string
	// These flags come after the usual ones, and so win over them.
	EtcdFlags, APIServerFlags, SchedulerFlags, ControllerManagerFlags []string
	// Preload, if set, may write to etcd before the API server starts.
	Preload func(etcdURL string)
}

// WorkloadControllers turn workloads into pods, keep disruption budgets and bind volumes.
var WorkloadControllers = []string{"deployment", "replicaset", "daemonset", "statefulset", "job", "disruption", "persistentvolume-binder"}

// Cluster is a control plane on loopback, with RBAC on. Pods need no service account.
type Cluster struct {
	// Client, Config and the file Kubeconfig are an administrator's, with no rate limit.
	Client     kubernetes.Interface
	Config     *rest.Config
	Kubeconfig string
	// Etcd and APIServer are there to be signalled.
	Etcd, APIServer *Process

	dir, address   string
	certificate    []byte
	secret         string
	apiServerFlags []string
	processes      []*Process
}

// Start runs a control plane until the test ends. It returns once the API server is ready.
func Start(t TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{dir: t.TempDir(), address: FreeAddress(t), secret: rand.Text()}
	t.Cleanup(func() {
		for _, p := range slices.Backward(c.processes) {
			p.Kill()
			p.logOnFailure(t, 10)
		}
		_ = os.RemoveAll(c.etcdDir()) // It is large, and the rest of the folder may be kept for its logs.
	})
	etcdURL := c.startEtcd(t, options.EtcdFlags)
	if options.Preload != nil {
		options.Preload(etcdURL)
	}
	c.apiServerFlags = slices.Concat(c.credentialFlags(t), c.servingFlags(t, etcdURL), options.APIServerFlags)
	c.connect(t)
	c.StartAPIServer(t)
	c.StartControllers(t, options)
	return c
}

// StartControllers starts the scheduler and the controllers that the options name. [Start] does so
// itself; call this on a cluster started without them to have objects in place first.
func (c *Cluster) StartControllers(t TB, options Options) {
	t.Helper()
	usual := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000"}
	if options.Scheduler || options.SchedulerPath != "" {
		if options.SchedulerPath == "" {
			options.SchedulerPath = Tool(t, "kube-scheduler")
		}
		c.launch(t, options.SchedulerPath, slices.Concat(usual, options.SchedulerFlags)...)
	}
	if len(options.Controllers) > 0 {
		own := []string{"--controllers=" + strings.Join(options.Controllers, ","), "--flex-volume-plugin-dir=" + filepath.Join(c.dir, "flex")}
		c.launch(t, Tool(t, "kube-controller-manager"), slices.Concat(usual, own, options.ControllerManagerFlags)...)
	}
}

func (c *Cluster) launch(t TB, program string, args ...string) *Process {
	t.Helper()
	p := launch(t, exec.Command(program, args...), c.dir)
	c.processes = append(c.processes, p)
	return p
}

func (c *Cluster) etcdDir() string { return filepath.Join(c.dir, "etcd") }

func (c *Cluster) startEtcd(t TB, flags []string) (url string) {
	t.Helper()
	url, peer := "http://"+FreeAddress(t), "http://"+FreeAddress(t)
	usual := []string{"--data-dir=" + c.etcdDir(), "--unsafe-no-fsync",
		"--listen-client-urls=" + url, "--advertise-client-urls=" + url,
		"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--initial-cluster=default=" + peer}
	c.Etcd = c.launch(t, Tool(t, "etcd"), slices.Concat(usual, flags)...)
	client := http.Client{Timeout: 10 * time.Second}
	c.Etcd.Eventually(t, "etcd to be healthy", func() bool {
		response, err := client.Get(url + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return url
}

func (c *Cluster) servingFlags(t TB, etcd string) []string {
	t.Helper()
	host, port, err := net.SplitHostPort(c.address)
	check(t, err)
	certificate, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	check(t, err)
	c.certificate = certificate
	return []string{
		"--etcd-servers=" + etcd, "--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--tls-cert-file=" + c.write(t, "serving.crt", certificate), "--tls-private-key-file=" + c.write(t, "serving.key", key),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged",
		"--disable-admission-plugins=ServiceAccount",
	}
}

func (c *Cluster) credentialFlags(t TB) []string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	keyFile := c.write(t, "accounts.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
	return []string{
		"--authorization-mode=RBAC", "--token-auth-file=" + c.write(t, "tokens.csv", []byte(c.secret+",admin,1,system:masters\n")),
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile, "--service-account-issuer=kubetest",
	}
}

func (c *Cluster) connect(t TB) {
	t.Helper()
	c.Kubeconfig = c.kubeconfig(t, c.secret)
	c.Config = Config(t, c.Kubeconfig)
	client, err := kubernetes.NewForConfig(c.Config)
	check(t, err)
	c.Client = client
}

// Config reads a kubeconfig file into a configuration with no rate limit.
func Config(t TB, kubeconfig string) *rest.Config {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	check(t, err)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config
}

// write puts data in a new file of the cluster's folder.
func (c *Cluster) write(t TB, name string, data []byte) (path string) {
	t.Helper()
	path = filepath.Join(c.dir, rand.Text()[:8]+"-"+name)
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

// StopAPIServer kills the API server. etcd keeps its data.
func (c *Cluster) StopAPIServer() { c.APIServer.Kill() }

// StartAPIServer brings a stopped API server back at the same address, and waits until it is ready.
func (c *Cluster) StartAPIServer(t TB) {
	t.Helper()
	c.APIServer = c.launch(t, Tool(t, "kube-apiserver"), c.apiServerFlags...)
	c.APIServer.Eventually(t, "the API server to be ready", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		for _, path := range []string{"/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"} {
			if c.Client.Discovery().RESTClient().Get().AbsPath(path).Do(ctx).Error() != nil {
				return false
			}
		}
		return true
	})
}
