description: Cross-entropy with CDL_uni on small images, in minutes on a CPU
extend: ce-tiny
cdl: {name: uni, gamma: 1}
