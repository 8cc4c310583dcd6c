package compare

var suites = []suite{
	{"real", realSuite},
	{"passthrough", passthroughSuite},
	{"job", jobSuite},
	{"relay", relaySuite},
	{"tunnel", tunnelSuite},
}
