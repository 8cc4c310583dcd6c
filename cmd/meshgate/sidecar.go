package main

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/kube"
	"github.com/meshgate/meshgate/proxy"
)

func sidecarCommand() *cobra.Command {
	cmd := define(&cobra.Command{
		Use:     "sidecar",
		Short:   "Put meshgate into a hop's pod, or take it out",
		Example: "meshgate sidecar add mesh --namespace awx --resumable\nmeshgate sidecar remove mesh --namespace awx",
	}, func(*pflag.FlagSet) action {
		return func(context.Context, []string) error { return badUsage(errors.New("sidecar needs add or remove")) }
	})
	cmd.AddCommand(define(&cobra.Command{
		Use:   "add NAME",
		Short: "Put the sidecar into the hop of the AWXMeshIngress NAME",
		Long: `Put the sidecar into the hop of the AWXMeshIngress NAME, which restarts the hop, and give it the Service
NAME-meshgate. Run it again to change the sidecar: what you leave out stays as it is.`,
		Example: "meshgate sidecar add mesh --namespace awx --resumable",
	}, bindSidecarAdd), define(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Take the sidecar out of the hop of the AWXMeshIngress NAME, which restarts the hop",
		Example: "meshgate sidecar remove mesh --namespace awx",
	}, func(set *pflag.FlagSet) action {
		return bindSidecar(set, &kube.Sidecar{}, (*kube.Sidecar).Remove)
	}))
	return cmd
}

func bindSidecarAdd(set *pflag.FlagSet) action {
	var sidecar kube.Sidecar
	set.StringVar(&sidecar.Image, "image", "", "run `IMAGE` (default that of the chart's pods in the namespace)")
	resumable := set.Bool("resumable", false, "hold sites' resumable links; --resumable=false turns that off again")
	set.StringVar(&sidecar.ServiceType, "service-type", "", "make the Service a `TYPE`: ClusterIP (the default), LoadBalancer or NodePort")
	add := bindSidecar(set, &sidecar, (*kube.Sidecar).Add)
	return func(ctx context.Context, operands []string) error {
		if set.Changed("resumable") {
			sidecar.Resumable = resumable
		}
		return add(ctx, operands)
	}
}

func bindSidecar(set *pflag.FlagSet, sidecar *kube.Sidecar, run func(*kube.Sidecar, context.Context) error) action {
	set.StringVarP(&sidecar.Namespace, "namespace", "n", "", "find the hop in namespace `NS` (default that of the kubeconfig's context)")
	set.StringVar(&sidecar.Kubeconfig, "kubeconfig", "", "reach the cluster through `FILE` (default kubectl's)")
	set.BoolVar(&sidecar.DryRun, "dry-run", false, "print the changes, and make none")
	return func(ctx context.Context, operands []string) error {
		if len(operands) != 1 {
			return badUsage(errors.New("give the name of one AWXMeshIngress"))
		}
		sidecar.Name = operands[0]
		if err := sidecar.Prepare(); err != nil {
			return badUsage(err)
		}
		return run(sidecar, ctx)
	}
}

// sidecarConfig names the files that [initSidecar] puts beside it.
const sidecarConfig = `listeners: [":8443"]
routes:
  - {host: "*", backends: "127.0.0.1:27199"}
tunnel: {address: ":8443", cert: tunnel.crt, key: tunnel.key, client_ca: tunnel-ca.crt}
`

func initSidecarCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "init-sidecar",
		Short: "Write the certificate and config of a sidecar that holds resumable links",
		Long: `Issue a server certificate for the mesh's name from the mesh CA, and write it in a folder with
meshgate.yaml. It runs as an init container, so that the sidecar itself never has the CA's key.`,
		Example: `meshgate init-sidecar --host mesh.example.com --ca ca/tls.crt --ca-key ca/tls.key --folder /etc/meshgate`,
	}, func(set *pflag.FlagSet) action {
		hosts := set.StringSlice("host", nil, "put `NAME`, which sites dial, in the certificate; repeatable")
		ca := set.String("ca", "", "read the mesh CA's certificate from `FILE`")
		key := set.String("ca-key", "", "read its key from `FILE`")
		folder := set.String("folder", "", "write the files in `FOLDER`")
		return func(context.Context, []string) error { return initSidecar(*hosts, *ca, *key, *folder) }
	})
}

func initSidecar(hosts []string, caFile, keyFile, folder string) (err error) {
	if len(hosts) == 0 || caFile == "" || keyFile == "" || folder == "" {
		return badUsage(errors.New("init-sidecar needs --host, --ca, --ca-key and --folder"))
	}
	for i, host := range hosts {
		if hosts[i], err = proxy.ParseHost(strings.TrimSpace(host)); err != nil {
			return badUsage(fmt.Errorf("--host: %w", err))
		}
	}
	ca, err := certs.ReadKeyPair(caFile, keyFile)
	if err != nil {
		return badUsage(fmt.Errorf("--ca and --ca-key: %w", err))
	}
	if !ca.Leaf.IsCA {
		return badUsage(fmt.Errorf("--ca and --ca-key: %s is not a certificate authority", caFile))
	}
	pair, err := certs.Issue(x509.Certificate{
		Subject:     pkix.Name{CommonName: "meshgate-sidecar"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		NotAfter:    ca.Leaf.NotAfter, // Nothing renews it while the pod lives.
	}, ca, hosts...)
	if err != nil {
		return err
	}
	// The file may hold several CAs, as in a rotation, and the hop trusts them all.
	bundle, err := certs.ReadCertificates(caFile)
	if err != nil {
		return err
	}
	return errors.Join(
		certs.WriteKeyPair(pair, filepath.Join(folder, "tunnel.crt"), filepath.Join(folder, "tunnel.key")),
		os.WriteFile(filepath.Join(folder, "tunnel-ca.crt"), bundle, 0o644),
		os.WriteFile(filepath.Join(folder, "meshgate.yaml"), []byte(sidecarConfig), 0o644))
}
