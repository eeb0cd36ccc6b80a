package e2e

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestTheConfigurationIsReloadedFromASecret(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	far := w.azure.AddMachine(azuretest.Machine{Name: "far", Group: "Far-RG"})
	secrets := w.Client.CoreV1().Secrets("kube-system")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "azure-cloud-provider"}}
	configure := func(settings azuretest.Settings) {
		data, err := os.ReadFile(w.azure.Config(t, settings))
		w.must(err)
		secret.Data = map[string][]byte{"cloud-config": data}
		_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
		w.must(err)
	}
	_, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	w.must(err)
	flags := []string{"--cloud-config=", "--enable-dynamic-reloading=true"}
	w.cloudController(nil, flags...).WaitForOutput(t, "Secret kube-system/azure-cloud-provider: it has nothing under the key cloud-config")

	configure(azuretest.Settings{"disableCloudProvider": true})
	controller := w.cloudController(nil, flags...)
	controller.WaitForOutput(t, "No controller runs")
	w.register("far", nil)
	w.equal("calls while it is disabled", w.azure.TakeCalls(), []azuretest.Call{})

	configure(azuretest.Settings{"resourceGroup": "Far-RG"})
	w.equal("provider id", w.initialised("far").Spec.ProviderID, far.ProviderID())

	configure(azuretest.Settings{"loadBalancerSku": "gold"})
	controller.WaitForOutput(t, "the one in use stays")
	w.register(w.azure.AddMachine(azuretest.Machine{Name: "next", Group: "Far-RG"}).NodeName, nil)
	w.initialised("next")
	w.equal("the log has the client secret", strings.Contains(controller.Output(), azuretest.Secret), false)
}

func TestAFileIsReloaded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, kubetest.Options{})
	w.register(w.azure.AddMachine(azuretest.Machine{Name: "far", Group: "Far-RG"}).NodeName, nil)
	path := w.azure.Config(t, nil)
	w.cloudController(nil, "--cloud-config="+path, "--enable-dynamic-reloading").WaitForOutput(t, "is not listed by Azure")
	w.must(os.Rename(w.azure.Config(t, azuretest.Settings{"resourceGroup": "Far-RG"}), path))
	w.initialised("far")
}
