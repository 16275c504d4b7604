import type { Schemas } from "@handrail/client";
import { useQuery } from "@tanstack/react-query";
import { useEffect, useState } from "react";
import { useSession } from "../session";
import { Dialog } from "./Forms";
import { ErrorMessage } from "./States";

/** Shows a stored image as a thumbnail that a click enlarges. */
export function ImagePreview({ image, alt }: { image: Schemas["Image"]; alt: string }) {
  const { client } = useSession();
  const [url, setUrl] = useState<string>();
  const [large, setLarge] = useState(false);
  const { data, error } = useQuery({
    queryKey: ["blob", image.blob],
    queryFn: () => client.blob(image.blob),
    staleTime: Infinity,
  });
  useEffect(() => {
    if (!data) return;
    // The schema allows only bitmaps. An SVG under this origin could run script.
    const objectUrl = URL.createObjectURL(new Blob([data], { type: image.media_type }));
    setUrl(objectUrl);
    return () => URL.revokeObjectURL(objectUrl);
  }, [data, image.media_type]);

  if (error) return <ErrorMessage error={error} />;
  return (
    <>
      <button className="picture" aria-label={`Enlarge: ${alt}`} onClick={() => setLarge(true)}>
        {url && <img src={url} alt="" />}
      </button>
      {large && (
        <Dialog title={alt} onClose={() => setLarge(false)}>
          <img className="large" src={url} alt={alt} />
        </Dialog>
      )}
    </>
  );
}
