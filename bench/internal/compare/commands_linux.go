package compare

import (
	"cmp"
	"fmt"
)

// nginxStreamModule loads the stream module where it is not built in.
func nginxStreamModule(b build) string {
	if !b.has("--with-stream=dynamic") {
		return ""
	}
	dir := cmp.Or(b.option("--modules-path="), cmp.Or(b.option("--prefix="), "/usr/local/nginx")+"/modules")
	return "load_module " + dir + "/ngx_stream_module.so;"
}

// mostLinks is the most that any workload keeps open.
func (l *lab) mostLinks() int { return max(l.idle, replayedNodes) }

// nginxCommand runs NGINX as one process, with this as its stream block.
func (l *lab) nginxCommand(in *instance, stream string) ([]string, error) {
	config, err := in.writeFile("nginx.conf", fmt.Sprintf(`%s
daemon off;
master_process off;
pid %s/nginx.pid;
error_log stderr crit;
events { worker_connections %d; }
stream {
  %s
}
`, nginxStreamModule(in.build), in.dir, 2*l.mostLinks()+2000, stream))
	return []string{in.build.path, "-e", "stderr", "-p", in.dir, "-c", config}, err
}

// traefikCommand runs Traefik with this dynamic configuration.
func (l *lab) traefikCommand(in *instance, dynamic string) ([]string, error) {
	routes, err := in.writeFile("routes.yaml", dynamic)
	return []string{
		in.build.path, "--entrypoints.mesh.address=" + in.addr.String(), "--providers.file.filename=" + routes,
		"--providers.file.watch=false", "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=FATAL",
	}, err
}
