description: Cross-entropy with CDL_uni on all of Fashion-MNIST
extend: ce-fashion
cdl: uni
