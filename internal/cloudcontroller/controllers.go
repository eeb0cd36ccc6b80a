package cloudcontroller

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	genericmanager "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/davit/davit/internal/cloudcontroller/dryrun"
)

// Controller is a control loop that one cloud adds.
type Controller struct {
	// Name selects it in --controllers. With --use-service-account-credentials it also names the
	// controller's ServiceAccount.
	Name string
	// Alias, if set, is another name for --controllers.
	Alias string
	// OptIn keeps it off unless --controllers names it.
	OptIn bool
	// Start registers its event handlers, starts its goroutines and returns. It is called on the
	// leader, before the informers start. An error ends the program.
	Start func(ctx context.Context, kube kubernetes.Interface, informers informers.SharedInformerFactory) error
	// Preview takes the place of Start in a dry run.
	Preview dryrun.Preview

	// account, if set, names the ServiceAccount in place of Name.
	account string
}

// controllerSet is the library's controllers and a cloud's, in the forms that the library takes.
type controllerSet struct {
	constructors map[string]app.ControllerInitFuncConstructor
	aliases      map[string]string
	optIn        []string
}

func newControllerSet(extra []Controller) controllerSet {
	set := controllerSet{constructors: maps.Clone(app.DefaultInitFuncConstructors), aliases: names.CCMControllerAliases()}
	for _, c := range extra {
		set.constructors[c.Name] = app.ControllerInitFuncConstructor{Constructor: c.construct}
		if c.Alias != "" {
			set.aliases[c.Alias] = c.Name
		}
		if c.OptIn {
			set.optIn = append(set.optIn, c.Name)
		}
	}
	return set
}

func (s controllerSet) names() []string {
	return app.ControllerNames(s.constructors)
}

// enabled applies --controllers, whose entries may be aliases, to one controller.
func (s controllerSet) enabled(name string, selection []string) bool {
	selection = slices.Clone(selection)
	for i, entry := range selection {
		for alias, full := range s.aliases {
			switch entry {
			case alias:
				selection[i] = full
			case "-" + alias:
				selection[i] = "-" + full
			}
		}
	}
	return genericmanager.IsControllerEnabled(name, sets.NewString(s.optIn...), selection)
}

func (c Controller) construct(_ app.ControllerInitContext, config *config.CompletedConfig, _ cloudprovider.Interface) app.InitFunc {
	return func(ctx context.Context, _ genericmanager.ControllerContext) (controller.Interface, bool, error) {
		kube, err := config.ClientBuilder.Client(cmp.Or(c.account, c.Name))
		if err != nil {
			return nil, false, err
		}
		return nil, true, c.Start(ctx, kube, config.SharedInformers)
	}
}
