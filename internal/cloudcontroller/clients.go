package cloudcontroller

import (
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/kubeclient"
)

// guardClients gives every request a deadline, and has every write check the lease. The library
// offers no hook for that, so the clients that it has made are made again.
func guardClients(c *config.Config, lease *kubeclient.Lease) (err error) {
	guard := transport.Wrappers(kubeclient.Usual.Wrap, lease.Wrap)
	c.Kubeconfig.Wrap(guard)
	if c.Client, err = kubernetes.NewForConfig(rest.AddUserAgent(c.Kubeconfig, options.CloudControllerManagerUserAgent)); err != nil {
		return err
	}
	if c.VersionedClient, err = (clientbuilder.SimpleControllerClientBuilder{ClientConfig: c.Kubeconfig}).Client("shared-informers"); err != nil {
		return err
	}
	c.SharedInformers = informers.NewSharedInformerFactory(c.VersionedClient, app.ResyncPeriod(c.Complete())())
	if accounts, ok := c.ClientBuilder.(*clientbuilder.DynamicControllerClientBuilder); ok {
		accounts.CoreClient = c.Client.CoreV1()
		c.ClientBuilder = accountClients{accounts, guard}
	}
	return nil
}

// accountClients guards the clients of service accounts, which take no wrapper from the kubeconfig.
type accountClients struct {
	clientbuilder.ControllerClientBuilder
	guard transport.WrapperFunc
}

func (a accountClients) Config(name string) (*rest.Config, error) {
	config, err := a.ControllerClientBuilder.Config(name)
	if err == nil {
		config.Wrap(a.guard)
	}
	return config, err
}

func (a accountClients) Client(name string) (kubernetes.Interface, error) {
	config, err := a.Config(name)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func (a accountClients) ConfigOrDie(name string) *rest.Config {
	config, err := a.Config(name)
	if err != nil {
		klog.Fatal(err)
	}
	return config
}

func (a accountClients) ClientOrDie(name string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(a.ConfigOrDie(name))
}
