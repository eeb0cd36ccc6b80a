package manager

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/internal/kit"
)

const (
	defaultSecret, defaultNamespace, defaultKey = "azure-cloud-provider", "kube-system", "cloud-config"

	rereadPeriod = 2 * time.Second
	readTimeout  = 30 * time.Second
)

// Source is cloud-provider-azure's flags for a configuration that is in a Secret, or that changes.
type Source struct {
	reload                 bool
	secret, namespace, key string
}

// AddFlags adds the flags that set s.
func (s *Source) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&s.reload, "enable-dynamic-reloading", false,
		"Start afresh when the cloud config changes. Without --cloud-config, it is read from a Secret.")
	flags.StringVar(&s.secret, "cloud-config-secret-name", "",
		"The Secret that holds the cloud config, if there is no --cloud-config. With --enable-dynamic-reloading, the default is "+defaultSecret+".")
	flags.StringVar(&s.namespace, "cloud-config-secret-namespace", defaultNamespace, "The namespace of that Secret.")
	flags.StringVar(&s.key, "cloud-config-key", defaultKey, "The key in that Secret.")
}

// New is the package's [New], on the configuration that the flags point to.
func (s *Source) New(ctx context.Context, options Options) (cloudprovider.Interface, error) {
	from, err := s.origin(options)
	if err != nil {
		return nil, err
	}
	data, err := from.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from.name, err)
	}
	c, err := build(ctx, options, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from.name, err)
	}
	if !s.reload || options.DryRun != nil { // A dry run reads it again for each pass.
		return c, nil
	}
	go from.restartOnChange(ctx, options, data)
	if c.instances.config.Disabled {
		options.Log.Warn("No controller runs while disableCloudProvider is set", "source", from.name)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return c, nil
}

// origin is where a configuration is read from.
type origin struct {
	name string
	read func(context.Context) ([]byte, error)
}

func (s *Source) origin(options Options) (origin, error) {
	switch path := options.CloudConfig; {
	case path != "":
		if s.secret != "" {
			options.Log.Warn("The Secret is not read, because --cloud-config is set", "secret", s.secret)
		}
		return origin{"--cloud-config=" + path, func(context.Context) ([]byte, error) { return os.ReadFile(path) }}, nil
	case !s.reload && s.secret == "":
		return origin{"the environment", func(context.Context) ([]byte, error) { return nil, nil }}, nil
	}
	kube, err := options.Kube()
	if err != nil {
		return origin{}, err
	}
	core, err := typedcorev1.NewForConfig(kube)
	if err != nil {
		return origin{}, err
	}
	namespace, name, key := cmp.Or(s.namespace, defaultNamespace), cmp.Or(s.secret, defaultSecret), cmp.Or(s.key, defaultKey)
	read := func(ctx context.Context) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		secret, err := core.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		if len(secret.Data[key]) == 0 {
			return nil, fmt.Errorf("it has nothing under the key %s", key)
		}
		return secret.Data[key], nil
	}
	return origin{"Secret " + namespace + "/" + name, read}, nil
}

// restartOnChange replaces the process once there is another configuration that would start. Only
// a start makes the library's controllers look at every Node and Service again.
func (o origin) restartOnChange(ctx context.Context, options Options, running []byte) {
	log, notices := options.Log, kit.Notices{Log: options.Log}
	options.Log = slog.New(slog.DiscardHandler)
	for last := running; client.Sleep(ctx, rereadPeriod) == nil; {
		data, err := o.read(ctx)
		// A file that is being written can be valid and still lack its end.
		settled := err == nil && bytes.Equal(data, last) && !bytes.Equal(data, running)
		last = data
		if settled {
			_, err = build(ctx, options, data)
		}
		if settled && err == nil {
			log.Info("The cloud config has changed, so the cloud controller starts afresh", "source", o.name)
			err = restart()
		}
		if err != nil && ctx.Err() == nil {
			notices.Warn("The cloud config cannot be reloaded, so the one in use stays", "source", o.name, "problem", err.Error())
		}
	}
}

// restart returns only if it fails. The container stays, so Kubernetes adds no back-off.
func restart() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(program, os.Args, os.Environ())
}
